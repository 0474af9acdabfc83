"""One whole TransformerLens forward pass for each run: slow, and right for any model and any hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.edits import Edit
from cellmech.engine.sites import BLOCK_OUTPUT_HOOK, SITES
from cellmech.engine.trace import Trace
from cellmech.errors import ModelError

Hook = tuple[str, Callable[..., Tensor | None]]


def as_hook(adapter: Adapter, edit: Edit) -> Hook:
    """Turn an edit into a TransformerLens hook for a pass that begins at position 0."""

    def closure(activation: Tensor, hook: Any = None) -> Tensor:
        return edit.apply(adapter.by_position(edit.site, activation), 0).reshape(activation.shape)

    return adapter.hook_name(edit.site, edit.layer), closure


@contextmanager
def attached(model: Model, hooks: Sequence[Hook]) -> Iterator[None]:
    """Attach hooks as `model.hooks(fwd_hooks=hooks)` does, and raise an error if one has not fired by the end.

    The hooks are removed however the block ends, and the model's other hooks stay.
    """
    waiting = set(range(len(hooks)))

    def watch(index: int, activation: Tensor, hook: Any) -> Tensor | None:
        waiting.discard(index)
        return hooks[index][1](activation, hook=hook)

    for name, _ in hooks:
        if name not in model.hook_dict:
            raise ModelError(f"This model has no hook named {name!r}; see model.hook_dict.")
    with model.hooks(fwd_hooks=[(name, partial(watch, index)) for index, (name, _) in enumerate(hooks)]):
        yield
    if waiting:
        raise ModelError(f"The hook on {hooks[min(waiting)][0]} never fired, so it changed nothing.")


def run_plainly(trace: Trace) -> None:
    """Fill `trace` from the start, whatever it held."""
    adapter = trace.adapter

    def record(site: str, layer: int, activation: Tensor, hook: Any) -> None:
        kept = adapter.by_position(site, activation)[0]
        trace.buffers[site, layer] = kept.movedim(SITES[site].token_axis, 0).clone()

    def route(site: str, layer: int, activation: Tensor) -> Tensor:
        for edit in trace.edits:
            if (edit.site, edit.layer) == (site, layer):
                activation = edit.apply(activation, 0)
        if site in trace.keep:
            trace.buffers[site, layer] = activation
        return activation

    sites = set(trace.keep)
    if "query" in sites:
        # A user's hook may have changed the pattern, so here it cannot be rebuilt from queries and keys.
        sites.add("pattern")
    last = adapter.n_layers
    hooks = [as_hook(adapter, edit) for edit in trace.edits if SITES[edit.site].hook]
    for site in sites:
        if SITES[site].hook:
            hooks += [(adapter.hook_name(site, layer), partial(record, site, layer)) for layer in range(last)]
    hooks.append((f"blocks.{last - 1}.{BLOCK_OUTPUT_HOOK}", partial(record, "residual", last)))
    with attached(adapter.model, hooks), adapter.routing(route):
        trace.logits = adapter.model(torch.tensor([trace.tokens], device=adapter.device))[0, -1].float().clone()
    trace.final = trace["residual", last][-1].clone()
    if "residual" not in trace.keep:
        del trace.buffers["residual", last]
