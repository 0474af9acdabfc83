"""The way from the residual stream to the logits."""

from typing import Any

from jaxtyping import Float, Int
from torch import Tensor, nn


def _parts(model: Any) -> tuple[Float[Tensor, "vocab d_model"], Float[Tensor, " vocab"] | None, float]:
    """Return the weight, the bias and what the logits are divided by."""
    if not hasattr(model, "original_model"):
        return model.W_U.T, model.b_U, 1.0
    head = model.unembed.original_component
    return head.weight, head.bias, getattr(model.original_model.config, "logits_scaling", 1.0)


def unembed(
    model: Any, residual: Float[Tensor, "row d_model"], tokens: Int[Tensor, "row choice"] | None = None
) -> Float[Tensor, "row choice"]:
    """Return float32 logits of the chosen tokens for each row, or of the whole vocabulary."""
    weight, bias, divisor = _parts(model)
    normed = model.ln_final(residual[None].to(weight.device))[0]
    if tokens is None:
        return nn.functional.linear(normed.to(weight.dtype), weight, bias).float() / divisor
    tokens = tokens.to(weight.device)
    chosen = (weight[tokens].float() @ normed.float()[:, :, None])[..., 0]
    return (chosen if bias is None else chosen + bias[tokens]) / divisor
