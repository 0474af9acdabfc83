"""The way from the residual stream to the logits."""

from typing import Any

from jaxtyping import Float, Int
from torch import Tensor, nn

from cellmech.engine.attention_rules import capped
from cellmech.engine.readouts.matrices import device_of, stored_matrix

# What may stand between the last block and the unembedding, in order. A post-norm OPT has only the second.
_BEFORE_UNEMBEDDING = ("ln_final", "project_out")


def _final_state(model: Any, residual: Float[Tensor, "row d_model"]) -> Float[Tensor, "row width"]:
    for name in _BEFORE_UNEMBEDDING:
        if (module := model._modules.get(name)) is not None:
            residual = module(residual[None].to(device_of(module, residual.device)))[0]
    return residual


def _multiply(
    state: Float[Tensor, "row width"],
    weight: Float[Tensor, "vocab width"],
    bias: Float[Tensor, " vocab"] | None,
    tokens: Int[Tensor, "row choice"] | None,
) -> Float[Tensor, "row choice"]:
    state = state.to(weight.device)
    if tokens is None:
        return nn.functional.linear(state.to(weight.dtype), weight, bias).float()
    tokens = tokens.to(weight.device)
    chosen = (weight[tokens].float() @ state.float()[:, :, None])[..., 0]
    return chosen if bias is None else chosen + bias[tokens]


def unembed(
    model: Any, residual: Float[Tensor, "row d_model"], tokens: Int[Tensor, "row choice"] | None = None
) -> Float[Tensor, "row choice"]:
    """Return float32 logits of the chosen tokens for each row, or of the whole vocabulary, scaled and capped as the
    model's own are.
    """
    state = _final_state(model, residual)
    if not hasattr(model, "original_model"):
        return capped(_multiply(state, model.W_U.T, model.b_U, tokens), model.cfg.output_logits_soft_cap)
    head = model.unembed.original_component
    if (matrix := stored_matrix(head)) is not None:
        logits = _multiply(state, matrix.T, head.bias, tokens)
    else:
        logits = head(state[None].to(device_of(head, state.device)))[0].float()
        if tokens is not None:
            logits = logits.gather(1, tokens.to(logits.device))
    return model.adapter.apply_output_logits_transform(logits)
