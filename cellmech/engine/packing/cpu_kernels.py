"""Faster forms of a block's matrix products on a CPU. They change nothing but the rounding.

oneDNN multiplies float32 over twice as fast as torch's default on AMD processors with AVX-512. It loses on older ones,
on Intel's, on small products and on weights that are slices of others, so those keep the default. It compiles a kernel
for each new number of rows, which takes as long as running it, so rows are rounded up to a few sizes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
# Only AMD's processors have SSE4a. An older torch cannot say, and keeps its default.
_AMD = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("sse4a", False)
_AMD_WITH_AVX512 = _AMD and torch.backends.cpu.get_cpu_capability() == "AVX512"
# A call to oneDNN costs about as much as a million multiplications.
LEAST_MULTIPLICATIONS = 1 << 21
LEAST_WEIGHTS = 1 << 15
# A weight that is transposed or a slice is copied first, by oneDNN or here, which pays only over this many rows.
LEAST_ROWS_FOR_A_COPY = 64


def _rounded(rows: int) -> int:
    """Round a number of rows up by less than a sixteenth, to one of 16 sizes in each doubling."""
    step = 1 << max(0, rows.bit_length() - 5)
    return -(-rows // step) * step


def _onednn_is_faster(rows: Float[Tensor, "row d_in"], weight: Float[Tensor, "d_out d_in"]) -> bool:
    if not (_ONEDNN and _AMD_WITH_AVX512):
        return False
    # oneDNN's operator has no gradient.
    if rows.dtype != torch.float32 or rows.requires_grad or weight.numel() < LEAST_WEIGHTS:
        return False
    least_rows = 2 if weight.is_contiguous() else LEAST_ROWS_FOR_A_COPY
    return len(rows) >= least_rows and len(rows) * weight.numel() >= LEAST_MULTIPLICATIONS


def _dense(weight: Float[Tensor, "d_out d_in"]) -> Float[Tensor, "d_out d_in"]:
    """Close any gaps in a weight's memory. With them, oneDNN takes a kernel that is hundreds of times slower."""
    return weight.T.contiguous().T if weight.stride(0) == 1 else weight.contiguous()


def product(rows: Float[Tensor, "row d_in"], weight: Tensor, bias: Tensor | None = None) -> Float[Tensor, "row d_out"]:
    """Apply a linear map on any device, by the faster kernel."""
    if not weight.is_mkldnn:
        if not (rows.is_cpu and _onednn_is_faster(rows, weight)):
            return nn.functional.linear(rows, weight, bias)
        weight = _dense(weight)
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _linear(layer: nn.Linear | Conv1D, inputs: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
    weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    rows = inputs.flatten(0, -2)
    # In half precision, torch's default is oneDNN too.
    if rows.dtype == torch.float32 and not _onednn_is_faster(rows, weight):
        return nn.functional.linear(inputs, weight, layer.bias)
    count = rows.shape[0]
    if spare := _rounded(count) - count:
        rows = torch.cat([rows, rows[:spare]])
    return product(rows, weight, layer.bias)[:count].unflatten(0, inputs.shape[:-1])


def _matrices(experts: Any) -> list[tuple[Tensor, Tensor]]:
    return list(zip(experts.gate_up_proj.unbind(), experts.down_proj.unbind(), strict=True))


def _laid_out(experts: Any) -> list[tuple[Tensor, Tensor]]:
    """Copy the experts into oneDNN's own layout, if oneDNN is fast for their dtype.

    It otherwise makes that copy at every call, which is half the cost of a decode step.
    """
    if not (_ONEDNN and experts.down_proj.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return []
    lay_out = torch.ops.mkldnn._reorder_linear_weight
    return [(lay_out(up.detach(), 64), lay_out(down.detach(), 64)) for up, down in _matrices(experts)]


def _mix_experts(
    experts: Any,
    copies: list[tuple[Tensor, Tensor]],
    hidden: Float[Tensor, "token d_model"],
    chosen: Int[Tensor, "token choice"],
    weights: Float[Tensor, "token choice"],
) -> Float[Tensor, "token d_model"]:
    """Run each expert on its tokens, and sum the weighted outputs.

    The default in transformers copies every token once for each expert, and spends a third of its time on that.
    """
    order = chosen.flatten().argsort(stable=True).repeat(2)
    tokens, weights = order // chosen.shape[1], weights.flatten()[order, None].to(hidden.dtype)
    total, start = torch.zeros_like(hidden), 0
    matrices = copies if copies and not torch.is_grad_enabled() else _matrices(experts)
    through_onednn = _AMD_WITH_AVX512 or hidden.dtype != torch.float32
    for count, (gate_up, down) in zip(chosen.flatten().bincount().tolist(), matrices, strict=False):
        if count:
            # The spare rows are the next expert's, and are dropped again.
            rows = slice(start, start + (_rounded(count) if through_onednn else count))
            gate, up = product(hidden.index_select(0, tokens[rows]), gate_up).chunk(2, -1)
            output = product(experts.act_fn(gate) * up * weights[rows], down)
            total.index_add_(0, tokens[start : start + count], output[:count])
            start += count
    return total


def cpu_forwards(block: Any, copy_experts: bool = False) -> Iterator[tuple[nn.Module, Callable[..., Tensor]]]:
    """Yield a replacement `forward` for each of a block's linear layers, and its experts if they are the usual gated
    kind, where they are on a CPU.
    """
    for module in block.modules():
        # Quantised weights are subclasses of tensors, with products of their own.
        is_plain = type(module) in (nn.Linear, Conv1D) and type(module.weight) is nn.Parameter
        if is_plain and module.weight.is_cpu and "forward" not in vars(module):
            yield module, partial(_linear, module)
    experts: Any = getattr(getattr(block, "mlp", None), "experts", None)
    usual = {"has_gate": True, "has_bias": False, "is_transposed": False, "is_concatenated": True}
    if all(getattr(experts, name, None) == value for name, value in usual.items()) and experts.down_proj.is_cpu:
        yield experts, partial(_mix_experts, experts, _laid_out(experts) if copy_experts else [])
