import pytest
import torch
from torch import nn
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D

from cellmech.engine.packing import cpu_kernels
from cellmech.engine.packing.cpu_kernels import cpu_forwards


def layer_of(layout):
    """A slice is how the bridge holds GPT-2's queries, keys and values."""
    torch.manual_seed(0)
    layer = Conv1D(256, 256) if layout == "transposed" else nn.Linear(256, 256)
    if layout == "slice":
        layer.weight = nn.Parameter(torch.randn(256, 768)[:, 256:512].T / 16)
    return layer


@pytest.mark.skipif(not cpu_kernels._ONEDNN, reason="this torch has no oneDNN")
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "slice"])
@pytest.mark.parametrize("rows", [1, 15, 101])
@pytest.mark.parametrize("amd", [False, True])
@torch.no_grad()
def test_onednn_is_given_only_large_products_of_weights_without_gaps(layout, rows, amd, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_AMD_WITH_AVX512", amd)
    layer, given, product = layer_of(layout), [], torch.ops.mkldnn._linear_pointwise

    def watched(rows, weight, *rest):
        given.append(weight)
        return product(rows, weight, *rest)

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", watched)
    ((_, forward),), inputs = cpu_forwards(layer), torch.randn(1, rows, 256)
    assert_close(forward(inputs), layer(inputs))
    assert [weight.is_contiguous() or weight.T.is_contiguous() for weight in given] == (
        [True] if amd and rows > 100 else []
    )


@torch.no_grad()
def test_a_torch_without_onednn_is_never_asked_for_it(reference_of, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_ONEDNN", False)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    block = reference_of("olmoe").model.layers[0]
    assert block.mlp.experts in dict(cpu_forwards(block, copy_experts=True))
    layer, inputs = layer_of("contiguous"), torch.randn(1, 101, 256)
    assert_close(dict(cpu_forwards(layer))[layer](inputs), layer(inputs))
