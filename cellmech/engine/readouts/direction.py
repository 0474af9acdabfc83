"""The direction of the residual stream along which a token's logit is read."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.readouts.contributions import FrozenNorm
from cellmech.engine.readouts.matrices import applied_matrix, device_of, stored_matrix

# A logit so small that a soft cap leaves it alone, and only a scale changes it.
_SMALL = 1e-3
# How many tokens' vectors are held in float32 at once.
_CHUNK = 8192


def _unembedding(adapter: Adapter) -> tuple[Float[Tensor, "width vocab"], float]:
    """Return the matrix that makes the logits, and the factor by which the model then scales them."""
    if adapter.backend == "hooked":
        return adapter.model.W_U, 1.0
    head = adapter.model.unembed.original_component
    if (matrix := stored_matrix(head)) is None:
        matrix = applied_matrix(head, adapter.dtype, device_of(head, adapter.device))
    scaled = adapter.model.adapter.apply_output_logits_transform(torch.full((1, 1), _SMALL))
    return matrix, float(scaled) / _SMALL


def logit_direction(
    adapter: Adapter, final: Float[Tensor, "step d_model"], tokens: Sequence[int]
) -> Float[Tensor, "step d_model"]:
    """Return the vector whose product with a part of each `final` state is what that part adds to the step's token.

    The logit is counted from the vocabulary's mean, since adding to all logits changes nothing. It is taken before any
    soft cap, and the final norm's divisor is held at what it is for the whole state.
    """
    matrix, scale = _unembedding(adapter)
    total = torch.stack([part.float().sum(1) for part in matrix.split(_CHUNK, dim=1)]).sum(0)
    direction = scale * (matrix[:, list(tokens)].T.float() - total / matrix.shape[1]).to(adapter.device)
    modules = adapter.model._modules
    if (narrowing := modules.get("project_out")) is not None:
        module = narrowing.original_component
        direction = direction @ applied_matrix(module, adapter.dtype, device_of(module, adapter.device)).to(direction).T
    if (norm := modules.get("ln_final")) is None:
        return direction
    return FrozenNorm(norm, final.float(), adapter.dtype).reading(direction)
