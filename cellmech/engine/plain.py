"""One whole TransformerLens forward pass for each run: slow, and right for any model and any hooks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.attention_rules import sees_nothing
from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.budget import Budget
from cellmech.engine.edits import Edit, attention_edits
from cellmech.engine.hooking import Hook, attached, changing, hook_on
from cellmech.engine.prompt_length import prompt_of
from cellmech.engine.sites import SITES
from cellmech.engine.trace import Trace
from cellmech.errors import ModelError, NotApplicableError


def _applied(edits: Sequence[Edit], activation: Tensor) -> Tensor:
    for edit in edits:
        activation = edit.apply(activation, 0)
    return activation


def as_hook(adapter: Adapter, edit: Edit) -> Hook:
    """Turn an edit into a TransformerLens hook for a pass that begins at position 0."""
    return hook_on(adapter, edit.site, edit.layer, partial(_applied, [edit]))


def _attention_guards(adapter: Adapter, layer: int, edited: set[str]) -> list[Hook]:
    """Make the hooks that go with edits of a layer's scores or pattern, to be attached after them."""
    seen: dict[str, Tensor | None] = {}

    def on_scores(scores: Tensor, hook: Any) -> None:
        seen["blind"] = sees_nothing(scores)

    def on_pattern(pattern: Tensor, hook: Any) -> Tensor:
        seen["pattern"] = None
        # The bridge would spread such a query's attention over the masked keys, later ones included.
        return pattern if (blind := seen.get("blind")) is None else pattern.masked_fill(blind, 0)

    def on_z(z: Tensor, hook: Any) -> None:
        if "pattern" not in seen:
            raise NotApplicableError("This model's attention cannot be edited: its hook comes after its use.")

    guards = {"pattern": on_pattern, "z": on_z} | ({"scores": on_scores} if "scores" in edited else {})
    return [(adapter.hook_name(site, layer), guard) for site, guard in guards.items()]


def _editing_hooks(adapter: Adapter, edits: Sequence[Edit]) -> list[Hook]:
    by_place: dict[tuple[str, int], list[Edit]] = defaultdict(list)
    for edit in sorted(edits, key=lambda edit: list(SITES).index(edit.site)):
        by_place[edit.site, edit.layer].append(edit)
    hooks = []
    for (site, layer), own in by_place.items():
        if SITES[site].hook:
            hooks += changing(adapter, site, layer, partial(_applied, own))
    for layer in range(adapter.n_layers):
        if of_attention := attention_edits(edits, layer):
            hooks += _attention_guards(adapter, layer, {edit.site for edit in of_attention})
    return hooks


def _unembedding_last_token(adapter: Adapter) -> AbstractContextManager[object]:
    """Spare the logits of all other tokens, which can outweigh the model, unless a user's hook may expect them."""
    if adapter.has_hooks():
        return nullcontext()
    return adapter.model.unembed.register_forward_pre_hook(lambda module, inputs: (inputs[0][:, -1:], *inputs[1:]))


def _pass(trace: Trace, readers: Sequence[Hook], routed: Callable[[str, int, Tensor], None]) -> Float[Tensor, " vocab"]:
    """Make a pass under the trace's edits, and return the last logits. A reader whose hook is missing reads nothing."""
    adapter, model = trace.adapter, trace.adapter.model
    unrouted = [edit for edit in trace.edits if not SITES[edit.site].hook]

    def route(site: str, layer: int, activation: Tensor) -> Tensor:
        for edit in trace.edits:
            if (edit.site, edit.layer) == (site, layer):
                activation = edit.apply(activation, 0)
                unrouted.remove(edit)
        routed(site, layer, activation)
        return activation

    known = model.hook_dict
    with (
        adapter.evaluating(),
        prompt_of(len(trace) - trace.answered),
        _unembedding_last_token(adapter),
        attached(model, _editing_hooks(adapter, trace.edits)),
        model.hooks(fwd_hooks=[(name, reader) for name, reader in readers if name in known]),
        adapter.routing(route),
    ):
        logits = adapter.forward(torch.tensor([trace.tokens], device=adapter.device))
    if unrouted:
        raise unrouted[0].never_applied()
    return logits[0, -1].to(adapter.device, torch.float32, copy=True)


class PlainPatterns:
    """This reads the attention of plain runs by making them again, since a user's hook may have changed it, and
    whole patterns would outgrow any budget.

    It holds the rows that were last asked for, in as many layers from the one asked for as the budget allows.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._asked: tuple[object, ...] = ()
        self._held: dict[int, Tensor] = {}

    def read(self, trace: Trace, layer: int, rows: list[int]) -> Float[Tensor, "head query key"]:
        asked = trace.tokens, tuple(trace.edits), rows
        if asked != self._asked or layer not in self._held:
            self._asked, self._held = asked, {}
            self._run_again(trace, layer, rows)
        if layer not in self._held:
            raise NotApplicableError("TransformerLens has no working hook on this model's attention pattern.")
        return self._held[layer]

    @torch.no_grad()
    def _run_again(self, trace: Trace, first: int, rows: list[int]) -> None:
        adapter = trace.adapter

        def hold(layer: int, pattern: Tensor, hook: Any) -> None:
            self._held[layer] = pattern[0][:, rows].to(adapter.device).float()

        layer_bytes = torch.float32.itemsize * adapter.n_heads * max(1, len(rows)) * len(trace)
        layers = range(first, adapter.n_layers)[: max(1, self._budget.pattern_bytes // layer_bytes)]
        _pass(trace, [(adapter.hook_name("pattern", n), partial(hold, n)) for n in layers], lambda *unused: None)


def run_plainly(trace: Trace, patterns: PlainPatterns | None = None) -> None:
    """Fill `trace` from the start, whatever it held. Sites that the model does not have are left out."""
    adapter, last = trace.adapter, trace.adapter.n_layers

    def record(site: str, layer: int, activation: Tensor, hook: Any) -> None:
        kept = adapter.by_position(site, activation)[0]
        trace.buffers[site, layer] = kept.movedim(SITES[site].token_axis, 0).clone()

    def record_routing(site: str, layer: int, activation: Tensor) -> None:
        if trace.keeps(site, layer):
            trace.buffers[site, layer] = activation

    places = [("residual", last)]
    for site, described in SITES.items():
        if described.hook and (adapter.has_heads or not described.needs_heads):
            places += [(site, layer) for layer in range(last) if trace.keeps(site, layer)]
    readers: list[Hook] = [(adapter.hook_name(*place), partial(record, *place)) for place in places]
    trace.buffers.clear()
    trace.start = 0
    trace.logits = _pass(trace, readers, record_routing)
    if ("residual", last) not in trace.buffers:
        raise ModelError("TransformerLens has no working hook on this model's residual stream; use another model.")
    trace.final = trace["residual", last][-1].clone()
    trace.read_pattern = (patterns or PlainPatterns(Budget(adapter))).read
    if not trace.keeps("residual", last):
        del trace.buffers["residual", last]
