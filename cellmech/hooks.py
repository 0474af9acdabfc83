"""Hook closures for your own `model.run_with_hooks(tokens, fwd_hooks=...)` or `model.hooks(...)`.

Each function returns a list of `(name, closure)`, so several are joined with `+`. A `cache` is the second
value of `model.run_with_cache`, with or without its batch axis. Positions index the prompt, and may count from
its end. In `model.generate` and in cellmech's analyses, hooks with positions act on the prompt alone, and the others
act on every step. Any other pass of several tokens is a new prompt.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor

from cellmech.arguments import native, whole_number
from cellmech.engine import edits
from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.backends.models import adapter_for
from cellmech.engine.edits import Edit
from cellmech.engine.hooking import Hook, attached
from cellmech.engine.plain import as_hook
from cellmech.engine.prompt_length import PromptFinder
from cellmech.errors import InputError
from cellmech.results.heads import as_heads

__all__ = ["ablate_heads", "add_vector", "attached", "patch_heads", "patch_residual"]

Positions = int | slice | Sequence[int]


def _resolve(positions: Positions, length: int) -> list[int]:
    if isinstance(positions, slice):
        if max(positions.stop or 0, -(positions.start or 0)) > length:
            raise InputError(f"The span {positions} runs past the prompt's {length} tokens.")
        positions = range(length)[positions]
    listed = [whole_number("A position", one) for one in np.ravel(native(positions))]
    if not listed or not all(-length <= position < length for position in listed):
        raise InputError(f"Positions must be some of the prompt's {length} tokens; got {listed}.")
    return [position % length for position in listed]


def _on_prompt(adapter: Adapter, site: str, layer: int, make_edit: Callable[[int], Edit]) -> Hook:
    """Make a hook that edits the prompt and no generated token.

    `make_edit` takes the prompt's length, which is known only once the hook fires.
    """
    finder = PromptFinder()

    def closure(activation: Tensor, hook: Any = None) -> Tensor | None:
        length = finder.length_in(activation.shape[1])
        return as_hook(adapter, make_edit(length))[1](activation) if length else None

    return adapter.hook_name(site, layer), closure


def _donor(adapter: Adapter, cache: Mapping[str, Tensor], site: str, layer: int) -> Tensor:
    name = adapter.hook_name(site, layer)
    try:
        activation = cache[name]
    except KeyError:
        raise InputError(f"The cache has no {name}; make it with model.run_with_cache.") from None
    return adapter.by_position(site, _with_batch_axis(adapter, site, activation))


def _with_batch_axis(adapter: Adapter, site: str, activation: Tensor) -> Tensor:
    """Put back the axis that `remove_batch_dim` takes. A cache may be a plain dictionary, so the shape must tell."""
    cut_by_head = site == "z" and (activation.ndim == 4 or activation.shape[-1] == adapter.model.cfg.d_head)
    axes = 4 if cut_by_head else 3
    return activation if activation.ndim == axes else activation[None]


def _grouped(adapter: Adapter, heads: Iterable[tuple[int, int]]) -> dict[int, list[int]]:
    heads = as_heads(heads)
    adapter.check_heads(heads)
    if not heads:
        raise InputError("No head was given, so the hook would change nothing.")
    return edits.by_layer(heads)


def patch_residual(model: Model, layer: int, cache: Mapping[str, Tensor], positions: Positions) -> list[Hook]:
    """Replace the residual stream entering block `layer`, at `positions`, with the cached run's."""
    adapter = adapter_for(model)
    adapter.check_layer(layer)
    donor = _donor(adapter, cache, "residual", layer)
    values = donor[:, _resolve(positions, donor.shape[1])]

    def make_edit(length: int) -> Edit:
        return edits.edit_residual(layer, _matching(positions, length, values), values)

    return [_on_prompt(adapter, "residual", layer, make_edit)]


def patch_heads(
    model: Model, heads: Iterable[tuple[int, int]], cache: Mapping[str, Tensor], positions: Positions = -1
) -> list[Hook]:
    """Replace the outputs of `(layer, head)`s with the cached run's, by default at the last token."""
    adapter = adapter_for(model)

    def hook(layer: int, chosen: list[int]) -> Hook:
        donor = _donor(adapter, cache, "z", layer)
        values = donor[:, _resolve(positions, donor.shape[1])]

        def make_edit(length: int) -> Edit:
            return edits.replace_heads(layer, chosen, _matching(positions, length, values), values)

        return _on_prompt(adapter, "z", layer, make_edit)

    return [hook(layer, chosen) for layer, chosen in _grouped(adapter, heads).items()]


def _matching(positions: Positions, length: int, values: Tensor) -> list[int]:
    resolved = _resolve(positions, length)
    if len(resolved) != values.shape[1]:
        raise InputError(f"The span has {len(resolved)} tokens here, but {values.shape[1]} in the cache.")
    return resolved


def ablate_heads(
    model: Model, heads: Iterable[tuple[int, int]], mean_of: Mapping[str, Tensor] | None = None
) -> list[Hook]:
    """Zero the outputs of `(layer, head)`s at every position, or set each to its mean over the batch and
    positions of the cache `mean_of`.
    """
    adapter = adapter_for(model)

    def hook(layer: int, chosen: list[int]) -> Hook:
        if mean_of is None:
            return as_hook(adapter, edits.fill_heads(layer, chosen))
        mean = _donor(adapter, mean_of, "z", layer).float().mean((0, 1))
        return as_hook(adapter, edits.fill_heads(layer, chosen, lambda start, count: mean))

    return [hook(layer, chosen) for layer, chosen in _grouped(adapter, heads).items()]


def add_vector(
    model: Model, layer: int, vector: Float[Tensor, " d_model"], positions: Positions | None = None
) -> list[Hook]:
    """Add `vector` to the residual stream entering block `layer`, at `positions` or at every token."""
    adapter = adapter_for(model)
    adapter.check_layer(layer)
    if tuple(vector.shape) != (adapter.d_model,):
        raise InputError(f"The vector must have shape ({adapter.d_model},); got {tuple(vector.shape)}.")
    if positions is None:
        return [as_hook(adapter, Edit("residual", layer, lambda residual, _: residual + vector.to(residual)))]

    def make_edit(length: int) -> Edit:
        at = _resolve(positions, length)
        return edits.edit_residual(layer, at, vector.expand(len(at), -1), add=True)

    return [_on_prompt(adapter, "residual", layer, make_edit)]
