"""Mixture-of-experts layers on a CPU, where transformers' default copies every token once for each expert
and spends a third of its time moving memory.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn


def _mix_experts(
    experts: Any,
    hidden: Float[Tensor, "token d_model"],
    chosen: Int[Tensor, "token choice"],
    weights: Float[Tensor, "token choice"],
) -> Float[Tensor, "token d_model"]:
    order = chosen.flatten().argsort(stable=True)
    counts = chosen.flatten().bincount().tolist()
    tokens, weights = order // chosen.shape[1], weights.flatten()[order, None].to(hidden.dtype)
    total = torch.zeros_like(hidden)
    for expert, (rows, weight) in enumerate(zip(tokens.split(counts), weights.split(counts), strict=True)):
        if len(rows):
            gate, up = nn.functional.linear(hidden.index_select(0, rows), experts.gate_up_proj[expert]).chunk(2, -1)
            inner = experts.act_fn(gate).mul_(up).mul_(weight)
            total.index_add_(0, rows, nn.functional.linear(inner, experts.down_proj[expert]))
    return total


def cpu_experts(block: Any) -> list[tuple[nn.Module, Callable[..., Tensor]]]:
    """A replacement `forward` for the block's experts, if they are the usual gated kind and on a CPU."""
    experts: Any = getattr(getattr(block, "mlp", None), "experts", None)
    usual = {"has_gate": True, "has_bias": False, "is_transposed": False, "is_concatenated": True}
    if not all(getattr(experts, name, None) == value for name, value in usual.items()):
        return []
    return [(experts, partial(_mix_experts, experts))] if experts.down_proj.is_cpu else []
