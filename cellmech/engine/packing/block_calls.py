"""What a transformers model gives each of its blocks, found by running its own `forward` with the blocks held back.

So the embedding, its multipliers, and each layer's rotation and mask are the model's own, whatever its family.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from cellmech.engine.backends.adapter import NotPackable, forwards_replaced


@dataclass(frozen=True)
class BlockCall:
    """A call holds one block's arguments for a whole row. `residual` is the embedding, since no block has run."""

    residual: Float[Tensor, "1 token d_model"]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def on(self, block: nn.Module, residual: Float[Tensor, "token d_model"]) -> Float[Tensor, "token d_model"]:
        """Run the block on a leading part of the row."""
        whole = self.residual.shape[1]

        def cut(table: Tensor) -> Tensor:
            # The token's axis follows the batch's, if there is one.
            for axis in (1, 2, 0):
                if table.ndim > axis and table.shape[axis] == whole:
                    return table.narrow(axis, 0, len(residual)).to(residual.device)
            return table.to(residual.device)

        arguments, options = tree_map_only(Tensor, cut, (self.arguments, self.options))
        output = block(residual[None], *arguments, **options)
        return (output[0] if isinstance(output, tuple) else output)[0]


class _LastBlockReached(Exception):
    pass


def block_calls(
    model: nn.Module, blocks: Sequence[nn.Module], tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"]
) -> list[BlockCall]:
    """Return the call that the model makes to each block, for a row of tokens at these positions."""
    calls: list[BlockCall] = []

    def hold_back(hidden_states: Tensor, *arguments: Any, **options: Any) -> Tensor:
        calls.append(BlockCall(hidden_states, arguments, options))
        if len(calls) == len(blocks):
            raise _LastBlockReached
        return hidden_states

    with forwards_replaced((block, hold_back) for block in blocks), suppress(_LastBlockReached):
        # Without a padding mask, transformers would cut the row into sequences wherever the positions jump.
        model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=torch.ones_like(tokens)[None],
            use_cache=False,
            output_attentions=False,
            output_hidden_states=False,
        )
    if len(calls) < len(blocks):
        raise NotPackable("it does not run each of its blocks")
    return calls
