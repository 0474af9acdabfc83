"""The readouts as analyses use them: each is the model's own, or raises an error that says why there is none."""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.readouts.contributions import Writer
from cellmech.engine.readouts.direction import logit_direction
from cellmech.engine.readouts.findings import require
from cellmech.engine.readouts.rotation import Rotation
from cellmech.engine.readouts.routers import Experts
from cellmech.engine.trace import Trace


def lens(adapter: Adapter, residual: Float[Tensor, "row d_model"]) -> Float[Tensor, "row vocab"]:
    """Decode states of the residual stream into logits, as if they were the last block's output."""
    require(adapter, "lens")
    with adapter.evaluating():
        return adapter.logits(residual)


def direction(
    adapter: Adapter, final: Float[Tensor, "step d_model"], tokens: Sequence[int]
) -> Float[Tensor, "step d_model"]:
    """Return the direction along which the last block's output gives each step's token its logit."""
    require(adapter, "lens")
    with adapter.evaluating():
        return logit_direction(adapter, final, tokens)


def attention(trace: Trace, layer: int, queries: Sequence[int]) -> Float[Tensor, "head query key"]:
    """Return the attention weights of some positions. What a sink takes is missing from their sum."""
    require(trace.adapter, "attention", len(trace))
    return trace.attention(layer, queries)


def writer(adapter: Adapter, layer: int, z: Float[Tensor, "step head width"]) -> Writer:
    """Return the way by which parts of a layer's `z` reach the residual stream."""
    require(adapter, "contribution")
    return Writer(adapter, layer, z)


def rotation(trace: Trace, layer: int) -> Rotation:
    """Return the rotation that a layer gave this run's queries and keys."""
    require(trace.adapter, "rotation", len(trace))
    return Rotation(trace.adapter, layer, len(trace))


def experts(adapter: Adapter) -> Experts:
    """Describe the model's experts, whose routing may then be read and edited."""
    require(adapter, "routing")
    assert adapter.experts is not None
    return adapter.experts
