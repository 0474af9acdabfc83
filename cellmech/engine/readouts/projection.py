"""The way from the heads' outputs into the residual stream."""

from jaxtyping import Float
from torch import Tensor, nn

from cellmech.engine.backends.adapter import Adapter


def output_projection(adapter: Adapter, layer: int) -> Float[Tensor, "head width d_model"]:
    """Return `W_O` for the true heads, including any multiplier on the way into the residual stream."""
    attn = adapter.model.blocks[layer].attn
    if adapter.backend == "hooked":
        return attn.W_O.to(adapter.device).float()
    projection = attn.o.original_component
    weight = projection.weight.T if isinstance(projection, nn.Linear) else projection.weight
    multiplier = getattr(adapter.model.original_model.config, "residual_multiplier", 1.0)
    return weight.to(adapter.device).float().unflatten(0, (adapter.n_heads, -1)) * multiplier
