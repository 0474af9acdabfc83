"""One whole TransformerLens forward pass for each run: slow, and right for any model and any hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.edits import Edit
from cellmech.engine.trace import Trace
from cellmech.errors import ModelError

Hook = tuple[str, Callable[..., Tensor | None]]


def as_hook(adapter: Adapter, edit: Edit) -> Hook:
    def closure(activation: Tensor, hook: Any = None) -> Tensor:
        return edit.apply(adapter.by_position(edit.site, activation), 0).reshape(activation.shape)

    return adapter.hook_name(edit.site, edit.layer), closure


@contextmanager
def attached(model: Model, hooks: Sequence[Hook]) -> Iterator[None]:
    """Like `model.hooks(fwd_hooks=hooks)`, but a hook that has not fired by the end is an error.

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
        trace.buffers[site, layer] = (kept.transpose(0, 1) if site == "pattern" else kept).clone()

    def route(site: str, layer: int, activation: Tensor) -> Tensor:
        for edit in trace.edits:
            activation = edit.apply(activation, 0) if (edit.site, edit.layer) == (site, layer) else activation
        if site in trace.keep:
            trace.buffers[site, layer] = activation
        return activation

    # A user's hook may have changed the pattern, so here it cannot be rebuilt from queries and keys.
    sites = trace.keep | {"pattern"} if "query" in trace.keep else trace.keep
    last = adapter.n_layers
    hooks = [as_hook(adapter, edit) for edit in trace.edits if edit.site != "router"]
    hooks += [
        (adapter.hook_name(s, layer), partial(record, s, layer)) for s in sites - {"experts"} for layer in range(last)
    ]
    hooks += [(f"blocks.{last - 1}.hook_resid_post", partial(record, "residual", last))]
    with attached(adapter.model, hooks), adapter.routing(route):
        trace.logits = adapter.model(torch.tensor([trace.tokens], device=adapter.device))[0, -1].float().clone()
    trace.final = trace["residual", last][-1].clone()
    if "residual" not in trace.keep:
        del trace.buffers["residual", last]
