"""The way from the residual stream to the logits."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from cellmech.engine.attention_rules import capped
from cellmech.engine.packing.cpu_kernels import product
from cellmech.engine.readouts.matrices import device_of, stored_matrix

# A soft cap leaves a logit of the first size as it is, and bends one of the second.
_SMALL, _LARGE = 2.0**-14, 2.0**14


def _through(model: Any, name: str, state: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]:
    """Apply one of the modules that may stand between the last block and the unembedding, if the model has it."""
    if (module := model._modules.get(name)) is None:
        return state
    return module(state[None].to(device_of(module, state.device)))[0]


def _multiply(
    state: Float[Tensor, "row width"],
    weight: Float[Tensor, "vocab width"],
    bias: Float[Tensor, " vocab"] | None,
    tokens: Int[Tensor, "row choice"] | None,
) -> Float[Tensor, "row choice"]:
    state = state.to(weight.device)
    if tokens is None:
        return product(state.to(weight.dtype), weight, bias).float()
    tokens = tokens.to(weight.device)
    chosen = (weight[tokens].float() @ state.float()[:, :, None])[..., 0]
    return chosen if bias is None else chosen + bias[tokens]


def raw_logits(
    model: Any, normed: Float[Tensor, "row d_model"], tokens: Int[Tensor, "row choice"] | None = None
) -> Float[Tensor, "row choice"]:
    """Take the final norm's output to float32 logits that are not yet scaled or capped. This map is affine."""
    state = _through(model, "project_out", normed)
    if not hasattr(model, "original_model"):
        return _multiply(state, model.W_U.T, model.b_U, tokens)
    head = model.unembed.original_component
    if (matrix := stored_matrix(head)) is not None:
        return _multiply(state, matrix.T, head.bias, tokens)
    logits = head(state[None].to(device_of(head, state.device)))[0].float()
    return logits if tokens is None else logits.gather(1, tokens.to(logits.device))


def scaled_and_capped(model: Any, logits: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Do to raw logits what the model does to its own."""
    if not hasattr(model, "original_model"):
        return capped(logits, model.cfg.output_logits_soft_cap)
    return model.adapter.apply_output_logits_transform(logits)


def logit_scale(model: Any, at: float = _SMALL) -> float:
    """Return the factor by which the model multiplies a raw logit, by default one that is too small to be capped."""
    return float(scaled_and_capped(model, torch.tensor([[at]]))) / at


def is_capped(model: Any) -> bool:
    return logit_scale(model, _LARGE) < logit_scale(model) / 2


def unembed(
    model: Any, residual: Float[Tensor, "row d_model"], tokens: Int[Tensor, "row choice"] | None = None
) -> Float[Tensor, "row choice"]:
    """Return float32 logits of the chosen tokens for each row, or of the whole vocabulary, scaled and capped as the
    model's own are.
    """
    return scaled_and_capped(model, raw_logits(model, _through(model, "ln_final", residual), tokens))
