"""TransformerLens hooks on a site, for plain passes and for the sites that a packed pass does not handle itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.errors import ModelError, NotApplicableError

Hook = tuple[str, Callable[..., Tensor | None]]
Change = Callable[[Tensor], Tensor]
"""From an activation, in its site's layout after a batch axis, to the activation to go on with."""

# As a share of the stream's norm. It is well above the rounding of any precision.
_MISSED_STREAM = 0.05


@contextmanager
def attached(model: Model, hooks: Sequence[Hook]) -> Iterator[None]:
    """Attach hooks as `model.hooks(fwd_hooks=hooks)` does, and raise an error if one has not fired by the end.

    The hooks are removed however the block ends, and the model's other hooks stay.
    """
    if not hooks:
        yield
        return
    waiting = set(range(len(hooks)))

    def watch(index: int, activation: Tensor, hook: Any) -> Tensor | None:
        waiting.discard(index)
        return hooks[index][1](activation, hook=hook)

    known = model.hook_dict
    for name, _ in hooks:
        if name not in known:
            raise ModelError(f"This model has no hook named {name!r}; see model.hook_dict.")
    # In compatibility mode the bridge calls a hook twice unless it is attached by the hook point's own name.
    with model.hooks(fwd_hooks=[(known[name].name, partial(watch, index)) for index, (name, _) in enumerate(hooks)]):
        yield
    if waiting:
        raise ModelError(f"The hook on {hooks[min(waiting)][0]} never fired, so it changed nothing.")


def hook_on(adapter: Adapter, site: str, layer: int, change: Change) -> Hook:
    """Make the hook that passes what a site's own hook point carries through `change`."""

    def closure(activation: Tensor, hook: Any = None) -> Tensor:
        return adapter.as_hooked(site, change(adapter.by_position(site, activation)), activation.shape)

    return adapter.hook_name(site, layer), closure


def changing(adapter: Adapter, site: str, layer: int, change: Change) -> list[Hook]:
    """Make the hooks by which the model goes on with what `change` makes of a site.

    Those of several sites must be attached in the order of `sites.SITES`.
    """
    if site == "resid_mid" and adapter.backend == "bridge":
        return _changing_mid_stream(adapter, layer, change)
    return [hook_on(adapter, site, layer, change)]


def _changing_mid_stream(adapter: Adapter, layer: int, change: Change) -> list[Hook]:
    """The bridge's own hook reaches the MLP and misses the skip path, so the difference is added to attention's output.
    That hook then confirms that the stream is as it was meant to be.
    """
    seen: dict[str, Tensor] = {}

    def on_entry(residual: Tensor) -> Tensor:
        seen["entering"] = residual
        return residual

    def on_attention(output: Tensor) -> Tensor:
        stream = seen.pop("entering") + output
        seen["meant"] = change(stream.clone())
        return (output.float() + (seen["meant"].float() - stream.float())).to(output.dtype)

    def on_stream(stream: Tensor) -> Tensor:
        meant = seen.pop("meant").float()
        if (stream.float() - meant).norm() > _MISSED_STREAM * meant.norm():
            raise NotApplicableError(
                "This model's resid_mid is not resid_pre plus attn_out, so it cannot be patched; patch one of those."
            )
        return stream

    steps = {"residual": on_entry, "attn_out": on_attention, "resid_mid": on_stream}
    return [hook_on(adapter, site, layer, step) for site, step in steps.items()]
