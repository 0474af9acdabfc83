"""The short passes by which readouts are checked, and the measure of how far a readout is from them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter, Model, users_hooks
from cellmech.engine.checking import TELLING_CHECK, packing_problem
from cellmech.engine.edits import Edit
from cellmech.engine.hooking import Hook, attached
from cellmech.engine.packing.branches import Branch
from cellmech.engine.packing.packed import PackedPass
from cellmech.engine.plain import run_plainly
from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.errors import ModelError
from cellmech.tasks.lookup import generate

T = TypeVar("T")

PROBE_TOKENS = TELLING_CHECK
# Attention and logits are compared at this many of a probe's last positions.
ROWS = 32

_known: WeakKeyDictionary[Model, dict[Hashable, Any]] = WeakKeyDictionary()


def probe_tokens(adapter: Adapter, length: int = PROBE_TOKENS) -> list[int]:
    """Return the first tokens of a fixed lookup, repeated if it is too short, and cut to the model's context."""
    ids = adapter.model.tokenizer(str(generate(1, 4, 4)[0].prompt), add_special_tokens=False)["input_ids"]
    return [ids[at % len(ids)] for at in range(min(length, adapter.model.cfg.n_ctx))]


@contextmanager
def _without_hooks(model: Model) -> Iterator[None]:
    """Lift the user's hooks within the block, since they were written for other prompts."""
    lifted = {point: point._forward_hooks for point in model.hook_dict.values() if users_hooks(point)}
    try:
        for point, hooks in lifted.items():
            users = users_hooks(point)
            point._forward_hooks = OrderedDict((key, hook) for key, hook in hooks.items() if key not in users)
        yield
    finally:
        for point, hooks in lifted.items():
            point._forward_hooks = hooks


def remembered(adapter: Adapter, key: Hashable, probe: Callable[[], T]) -> T:
    """Probe the bare model once for as long as it lives, for each dtype, device and processing of its weights."""
    known = _known.setdefault(adapter.model, {})
    state = key, adapter.dtype, adapter.device, getattr(adapter.model, "compatibility_mode", False)
    if state not in known:
        with torch.no_grad(), adapter.evaluating(), _without_hooks(adapter.model):
            known[state] = probe()
    return known[state]


class _Seen(dict[Any, Tensor]):
    def __missing__(self, key: Any) -> Tensor:
        raise ModelError(f"TransformerLens has no working hook for {key}")


def own_pass(
    adapter: Adapter, tokens: Sequence[int], wanted: Mapping[Any, str], hooks: Sequence[Hook] = ()
) -> dict[Any, Tensor]:
    """Run the model itself under `hooks`. Return its `"logits"`, and what passed each hook that `wanted` names.

    Each has a batch axis. Logits, scores and patterns are kept for the last `ROWS` positions only.
    """
    model, seen = adapter.model, _Seen()

    def record(key: Any, activation: Tensor, hook: Any) -> None:
        if wanted[key].endswith(("hook_pattern", "hook_attn_scores")):
            activation = activation[:, :, -ROWS:]
        seen[key] = activation.to(adapter.device).clone()

    known = model.hook_dict
    readers = [(name, partial(record, key)) for key, name in wanted.items() if name in known]
    sparing = model.unembed.register_forward_pre_hook(lambda module, inputs: inputs[0][:, -ROWS:])
    with sparing, attached(model, hooks), model.hooks(fwd_hooks=readers):
        seen["logits"] = adapter.forward(torch.tensor([tokens], device=adapter.device)).to(adapter.device)
    return seen


def engine_trace(adapter: Adapter, tokens: Sequence[int], edits: Sequence[Edit]) -> Trace:
    """Make a run that keeps queries and keys as an analysis would: packed, if this model's runs can be."""
    branch = Branch.of(adapter, Run(tokens, edits, keep=CACHE | {"query"}))
    if packing_problem(adapter, tokens):
        run_plainly(branch.trace)
    else:
        PackedPass(adapter, [branch]).run()
    return branch.trace


def finite(error: Tensor) -> float:
    """Return an error as a number. One that is not finite would slip through `max`, and so fails the check."""
    if not error.isfinite():
        raise ModelError("the numbers are not finite")
    return float(error)


def relative_error(rebuilt: Tensor, own: Tensor, rounding: Tensor | float = 0.0) -> float:
    """Return the norm of the difference, beyond what `rounding` explains of each entry, over the norm of `own`."""
    if rebuilt.shape != own.shape:
        raise ValueError(f"it has the shape {tuple(rebuilt.shape)}, and the model's own has {tuple(own.shape)}")
    excess = ((rebuilt.float() - own.float()).abs() - rounding).clamp(min=0)
    error = excess.norm() / own.float().norm().clamp(min=torch.finfo(torch.float32).tiny)
    return finite(error)


def rounding_of(adapter: Adapter, values: Tensor) -> Tensor:
    """Return how far the model's own precision may have moved each of these values."""
    return torch.finfo(adapter.dtype).eps * values.float().abs()
