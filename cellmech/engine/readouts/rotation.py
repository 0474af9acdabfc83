"""One layer's RoPE, which may be none at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.edits import Edit, edit_residual
from cellmech.engine.readouts.probing import engine_trace, probe_tokens, remembered
from cellmech.engine.readouts.rotary import Vectors, turn


@dataclass(frozen=True)
class Rotation:
    """This rotates float32 queries and keys as `layer` does in a prompt of `length` tokens."""

    adapter: Adapter
    layer: int
    length: int

    def __call__(self, vectors: Vectors, positions: Sequence[int], undo: bool = False) -> Vectors:
        """Rotate vectors to these positions, or with `undo`, back from them."""
        if self.layer in still_layers(self.adapter):
            return vectors
        return turn(self.adapter.model, self.layer, vectors, torch.tensor(positions), self.length, undo)

    @property
    def score_scale(self) -> float:
        """The layer multiplies the product of a query and a key by this."""
        attn = self.adapter.model.blocks[self.layer].attn
        if self.adapter.backend == "hooked":
            return 1 / float(attn.attn_scale)
        module = attn.original_component
        return getattr(module, "scaling", None) or module.head_dim**-0.5


def same_everywhere(adapter: Adapter, length: int, seed: int) -> list[Edit]:
    """Give every layer one random state at all positions, so that its queries and keys differ by rotation alone."""
    state = torch.randn(adapter.d_model, generator=torch.Generator().manual_seed(seed), device="cpu")
    return [edit_residual(layer, range(length), state.expand(length, -1)) for layer in range(adapter.n_layers)]


def still_layers(adapter: Adapter) -> frozenset[int]:
    """Find the layers that do not rotate. Families mark them in different ways, so they are found by watching."""
    return remembered(adapter, "still layers", lambda: _watch_layers(adapter))


def _watch_layers(adapter: Adapter) -> frozenset[int]:
    tokens = probe_tokens(adapter)
    trace = engine_trace(adapter, tokens, same_everywhere(adapter, len(tokens), seed=0))
    still = set()
    for layer in range(adapter.n_layers):
        seen = torch.cat([trace["query", layer], trace["key", layer]], dim=1).float()
        undone = turn(adapter.model, layer, seen, torch.arange(len(tokens)), len(tokens), undo=True)
        if (seen - seen[0]).norm() < (undone - undone[0]).norm():
            still.add(layer)
    return frozenset(still)
