"""Learning which patches a sweep makes, by running it with no model, no cache and no metric."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast
from unittest import mock

import torch
from transformer_lens import patching

from cellmech.engine.backends.adapter import Model
from cellmech.engine.hooking import Hook

# These decide only what is made of the metric's values.
_REPORTING = ("reduce", "baseline", "return_index_df")


class Patch(NamedTuple):
    """A patch copies part of the activation at a hook from the clean run. Its `indices` begin with the batch's."""

    hook: str
    indices: tuple[Any, ...]


class StandIn:
    """A stand-in is the model in all but `run_with_hooks`, which is the only way that a sweep runs one."""

    def __init__(self, model: Model, run: Callable[[Any, Sequence[Hook]], Any]) -> None:
        self._model, self._run = model, run

    def run_with_hooks(self, tokens: Any, fwd_hooks: Sequence[Hook]) -> Any:
        return self._run(tokens, fwd_hooks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


class _Blank:
    """This takes the place of a cache or an activation, and remembers where it was written to."""

    requires_grad = False
    index: tuple[Any, ...] = ()

    def __getitem__(self, key: object) -> "_Blank":
        return self

    def __setitem__(self, index: tuple[Any, ...], value: object) -> None:
        self.index = tuple(part for part in index if part is not Ellipsis)


def metric_argument(arguments: Mapping[str, Any]) -> str:
    """Name the argument that holds the metric, which the sweeps of several sites call by a shorter name."""
    return "patching_metric" if "patching_metric" in arguments else "metric"


def rehearse(sweep: Callable[..., Any], arguments: Mapping[str, Any]) -> list[Patch]:
    """List in order the patches that a sweep with one of TransformerLens's own setters would make."""
    patches, zero = [], torch.zeros(())

    def note(tokens: Any, hooks: Sequence[Hook]) -> None:
        ((name, hook),) = hooks
        activation = _Blank()
        hook(cast(torch.Tensor, activation), hook=None)
        patches.append(Patch(name, activation.index))

    own = {name: value for name, value in arguments.items() if name not in _REPORTING}
    own |= {"model": StandIn(own["model"], note), "clean_cache": _Blank(), metric_argument(own): lambda logits: zero}
    # The sweep has no argument that hides its progress bar.
    with mock.patch.object(patching, "tqdm", iter):
        sweep(**own)
    return patches
