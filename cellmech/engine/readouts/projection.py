"""The matrix that takes a layer's heads towards the residual stream."""

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.readouts.matrices import applied_matrix, device_of


def _multiplier(adapter: Adapter) -> float:
    return getattr(adapter.model.original_model.config.get_text_config(), "residual_multiplier", 1.0)


def output_projection(adapter: Adapter, layer: int) -> Float[Tensor, "head width d_model"]:
    """Return `W_O` for the true heads, including any multiplier on the way into the residual stream."""
    attn = adapter.model.blocks[layer].attn
    if adapter.backend == "hooked":
        return attn.W_O.to(adapter.device).float()
    module = attn.o.original_component
    matrix = applied_matrix(module, adapter.dtype, device_of(module, adapter.device))
    return matrix.to(adapter.device).unflatten(0, (adapter.n_heads, -1)) * _multiplier(adapter)


def output_bias(adapter: Adapter, layer: int) -> Float[Tensor, " d_model"]:
    """Return what the projection adds to its product, including the same multiplier."""
    attn = adapter.model.blocks[layer].attn
    if adapter.backend == "hooked":
        return attn.b_O.to(adapter.device).float()
    if (bias := getattr(attn.o.original_component, "bias", None)) is None:
        return torch.zeros(adapter.d_model, device=adapter.device)
    return bias.to(adapter.device).float() * _multiplier(adapter)
