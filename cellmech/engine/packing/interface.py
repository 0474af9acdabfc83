"""An attention implementation for transformers, through which a model's own modules hand over their queries, keys
and values, with the rule that they would have been scored by.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from cellmech.engine.attention_rules import AttentionRule, Reach
from cellmech.engine.backends.adapter import NotPackable

NAME = "cellmech"
# Tensors that a model may pass to its attention function. Any other would be something to add to the scores.
_UNDERSTOOD = ("s_aux", "position_ids", "cache_position")


@dataclass
class _Mask:
    """This stands in for a mask: it holds the function that the model would have filled one from."""

    sees: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    local_size: int | None
    device: torch.device | str

    @cached_property
    def reach(self) -> Reach:
        """This is found by asking the function about positions around its limit, however short the prompt is."""
        size = self.local_size or 1 << 16
        near_limits = [max(0, multiple * size + step) for multiple in range(4) for step in (-1, 0, 1, 2)]
        positions = torch.tensor(near_limits, device=self.device)
        first = positions.new_zeros(1, 1)
        seen = self.sees(first, first, positions[:, None], positions[None])
        for reach in (Reach(), Reach(window=size), Reach(chunk=size)):
            if (reach.sees(positions, positions) == seen).all():
                return reach
        raise NotPackable("its attention mask is not causal, nor a window, nor chunks")


def _mask(mask_function: Any, local_size: int | None = None, device: Any = "cpu", **unused: Any) -> _Mask:
    return _Mask(mask_function, local_size, device)


def _attend(
    module: nn.Module,
    query: Float[Tensor, "1 head token width"],
    key: Float[Tensor, "1 kv_head token width"],
    value: Float[Tensor, "1 kv_head token width"],
    attention_mask: object,
    *,
    mix: Callable[[Tensor, Tensor, Tensor, AttentionRule], Tensor],
    **options: Any,
) -> tuple[Float[Tensor, "1 token head width"], None]:
    if not isinstance(attention_mask, _Mask):
        raise NotPackable("it makes its own attention mask")
    for name, option in options.items():
        if isinstance(option, Tensor) and name not in _UNDERSTOOD:
            raise NotPackable(f"its attention takes {name}")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    rule = AttentionRule(scale, attention_mask.reach, options.get("softcap"), options.get("s_aux"))
    query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
    return mix(query, key, value, rule)[None], None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _mask)


def uses_interface(attention: nn.Module) -> bool:
    """Say whether a module looks up its attention function, as those of transformers do but for a few old ones."""
    return "ALL_ATTENTION_FUNCTIONS" in inspect.unwrap(type(attention).forward).__code__.co_names


@contextmanager
def handing_over(config: Any) -> Iterator[None]:
    """Within the block, each attention module of this configuration calls the `mix` that its `forward` is given."""
    implementation = config._attn_implementation
    try:
        config._attn_implementation = NAME
        yield
    finally:
        config._attn_implementation = implementation
