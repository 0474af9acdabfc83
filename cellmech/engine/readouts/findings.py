"""Which readouts can be trusted on a model. Each is checked on its first use, and refused by name if it fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import torch

from cellmech.engine.backends.adapter import Adapter, users_hooks
from cellmech.engine.readouts import checks
from cellmech.engine.readouts.probing import PROBE_TOKENS, probe_tokens, remembered
from cellmech.engine.readouts.rotary import has_rope
from cellmech.engine.readouts.routers import layers_with_experts
from cellmech.errors import NotApplicableError, ReadoutError

TOLERANCE = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 0.01, torch.bfloat16: 0.04}


class Finding(NamedTuple):
    """A finding says whether a readout may be used, and if not, why. It has an `error` if the check could be made."""

    status: Literal["right", "refused", "not applicable"]
    error: float | None = None
    reason: str = ""


def _require_rope(adapter: Adapter) -> None:
    adapter.require_heads()
    if not has_rope(adapter.model):
        raise NotApplicableError("TransformerLens shows no RoPE in this model, so Eq. 5 does not apply.")


def _require_experts(adapter: Adapter) -> None:
    if not layers_with_experts(adapter.model):
        raise NotApplicableError("This model has no experts.")


@dataclass(frozen=True)
class Readout:
    check: Callable[[Adapter, Sequence[int]], float]
    against: str
    """This is what the check compares it with, as a refusal puts it."""
    require_parts: Callable[[Adapter], None] = lambda adapter: None
    """This raises an error if the model lacks what would be read."""
    built_on: str | None = None
    bypasses: tuple[str, ...] = ()
    """It is rebuilt around the hook points whose names end like this, so a user's hook there would go unseen."""


READOUTS = {
    "lens": Readout(checks.check_lens, "the model's logits", bypasses=("unembed.hook_in", "unembed.hook_out")),
    "attention": Readout(checks.check_attention, "the model's own pattern", Adapter.require_heads),
    "contribution": Readout(
        checks.check_contribution,
        "what the blocks add to the residual stream",
        Adapter.require_heads,
        built_on="attention",
        bypasses=(
            *("attn.hook_z", "attn.hook_result", "attn.o.hook_out", "attn.hook_out", "hook_attn_out"),
            *("ln1_post.hook_in", "ln1_post.hook_scale", "ln1_post.hook_normalized"),
        ),
    ),
    "rotation": Readout(checks.check_rotation, "the model's own queries, keys and scores", _require_rope),
    "routing": Readout(checks.check_routing, "what the experts are given", _require_experts),
}

# An adapter lives for one analysis or study, over which the user's hooks stay as they are.
_by_adapter: WeakKeyDictionary[Adapter, dict[tuple[str, int], Finding]] = WeakKeyDictionary()


def tolerance_for(adapter: Adapter) -> float:
    """Return the error that a readout may have. Quantised layers round their inputs coarsely in any dtype."""
    config = getattr(getattr(adapter.model, "original_model", None), "config", None)
    return TOLERANCE[torch.bfloat16 if getattr(config, "quantization_config", None) else adapter.dtype]


def _refused(name: str, why: str, error: float | None = None) -> Finding:
    return Finding("refused", error, f"The {name} readout is refused: {why}.")


def _run_check(adapter: Adapter, name: str, length: int) -> Finding:
    readout, tolerance = READOUTS[name], tolerance_for(adapter)
    remedy = "report it with the output of `cellmech check`"
    try:
        error = readout.check(adapter, probe_tokens(adapter, length))
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:
        # An unknown architecture can fail in any way, and the other readouts may still be right.
        cause = str(failure).strip().partition("\n")[0].rstrip(".") or type(failure).__name__
        return _refused(name, f"it could not be compared with {readout.against} ({cause}); {remedy}")
    if error <= tolerance:
        return Finding("right", error)
    if adapter.dtype.itemsize < torch.float32.itemsize:
        remedy = f"try float32, or {remedy}"
    why = f"it differs from {readout.against} by {error:.2g}, where {tolerance:g} is allowed; {remedy}"
    return _refused(name, why, error)


def _find(adapter: Adapter, name: str, length: int) -> Finding:
    readout = READOUTS[name]
    try:
        readout.require_parts(adapter)
    except NotApplicableError as absent:
        return Finding("not applicable", reason=str(absent))
    if readout.built_on and finding(adapter, readout.built_on).status != "right":
        return _refused(name, f"it is built on the {readout.built_on} readout, which failed its check")
    for hook, point in adapter.model.hook_dict.items():
        if hook.endswith(readout.bypasses) and users_hooks(point):
            return _refused(name, f"it would not see your hook on {hook}; remove that hook")
    return remembered(adapter, (name, length), lambda: _run_check(adapter, name, length))


def finding(adapter: Adapter, name: str, length: int = 0) -> Finding:
    """Check a readout for prompts of `length` tokens, unless that has been done.

    The probe is short, but it is made again past the last of the model's limits, such as a window, that they exceed.
    """
    passed = [limit for limit in adapter.length_limits if PROBE_TOKENS // 2 < limit < length]
    key = name, max(passed, default=0) + PROBE_TOKENS
    known = _by_adapter.setdefault(adapter, {})
    if key not in known:
        known[key] = _find(adapter, *key)
    return known[key]


def is_right(adapter: Adapter, name: str) -> bool:
    """Say whether a readout applies to the model and passes its check."""
    return finding(adapter, name).status == "right"


def require(adapter: Adapter, name: str, length: int = 0) -> None:
    """Raise an error that says why a readout cannot be used on prompts of `length` tokens, if it cannot."""
    found = finding(adapter, name, length)
    if found.status == "refused":
        raise ReadoutError(found.reason)
    if found.status == "not applicable":
        raise NotApplicableError(found.reason)
