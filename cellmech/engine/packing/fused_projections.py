"""The bridge splits a fused projection into q, k and v, and leaves the fused one unusable. This joins them again."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor


def fused_projections(block: Any) -> Iterator[Any]:
    """Yield the modules of a block that the bridge has split: q, k and v in one, and the MLP's gate and input."""
    attention, mlp = (block._modules.get(name) for name in ("attn", "mlp"))
    if attention is not None and "qkv" in attention.submodules:
        yield attention.submodules["qkv"].original_component
    if name := getattr(mlp, "fused_attr", None):
        yield getattr(mlp.original_component, name, None)


def _joined(attention: Any, groups: int, normed: Tensor) -> Tensor:
    parts = [part(normed).flatten(2) for part in (attention.q, attention.k, attention.v)]
    return torch.cat([part.unflatten(-1, (groups, -1)) for part in parts], dim=-1).flatten(2)


@torch.no_grad()
def interleaved_groups(attention: Any, n_heads: int, probe: Float[Tensor, "1 1 d_model"]) -> int:
    """Count the groups of q, k and v in the fused output: one, as in GPT-2, or one for each key head, as in GPT-NeoX.

    The nearer layout is taken, since folding norms into the split weights leaves the fused one as it was.
    """
    fused = attention.submodules["qkv"].original_component(probe).float()
    key_heads = n_heads * attention.k(probe).numel() // attention.q(probe).numel()
    return min((1, key_heads), key=lambda groups: float((_joined(attention, groups, probe) - fused).norm()))


def fused_forward(attention: Any, groups: int) -> Callable[[Tensor], Tensor]:
    return partial(_joined, attention, groups)
