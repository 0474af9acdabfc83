"""Changes to a model's activations. One edit serves packed runs and TransformerLens's hooks alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.sites import SITES, Part
from cellmech.errors import InputError, ModelError, check_choice


@dataclass(frozen=True, eq=False)
class Edit:
    """An edit changes one layer's activation at one of `sites.SITES`, which gives the activation's layout.

    `apply(activation, start)` returns an edited copy of the tokens from position `start` on. Nothing before
    position `first` changes, and a run that does not reach position `last` is refused.
    """

    site: str
    layer: int
    apply: Callable[[Tensor, int], Tensor]
    first: int = 0
    last: int = 0

    def __post_init__(self) -> None:
        # No pass visits an unknown site, so the edit would read as having no effect.
        check_choice("site", self.site, SITES)

    def never_applied(self) -> ModelError:
        """Make the error for a pass that did not reach this edit."""
        return ModelError(f"The edit of {self.site} in layer {self.layer} was never applied; the run has no such site.")


def attention_edits(edits: Iterable[Edit], layer: int) -> list[Edit]:
    """Pick out the edits of one layer's attention scores or pattern."""
    return [edit for edit in edits if edit.layer == layer and SITES[edit.site].part is Part.ATTENTION_WEIGHTS]


def _visible(positions: Sequence[int], start: int, count: int) -> tuple[slice | list[int], slice | list[int]]:
    """Return which of `positions` lie in the `count` tokens from `start`, and where in them."""
    if isinstance(positions, range) and positions.step == 1:
        low = max(positions.start, start)
        high = max(low, min(positions.stop, start + count))
        return slice(low - positions.start, high - positions.start), slice(low - start, high - start)
    which = [index for index, position in enumerate(positions) if start <= position < start + count]
    return which, [positions[index] - start for index in which]


def _extent(positions: Sequence[int]) -> tuple[int, int]:
    """Return the first and the last of an edit's positions."""
    if not len(positions) or min(positions) < 0:
        raise InputError(f"An edit needs some positions, counted from 0; got {list(positions)}.")
    return min(positions), max(positions)


def replace(
    site: str,
    layer: int,
    positions: Sequence[int],
    values: Float[Tensor, "..."],
    heads: Sequence[int] | None = None,
) -> Edit:
    """Write `values` into a site at some positions, in all of its heads or only in `heads`.

    `values` has the site's layout with the token's axis first, as in a trace: a row for each position, which covers
    all of the site's heads. Queries and keys after RoPE are valid only at the positions that they came from.
    """
    check_choice("site", site, SITES)
    first_axis = -len(SITES[site].axes)
    token_axis, within_token = first_axis + SITES[site].token_axis, (slice(None),) * (-first_axis - 1)
    parts = [within_token] if heads is None else [(head, slice(None)) for head in heads]

    def apply(activation: Tensor, start: int) -> Tensor:
        which, where = _visible(positions, start, activation.shape[token_axis])
        edited, new = activation.clone(), values[(..., which, *within_token)].to(activation)
        by_token = edited.movedim(token_axis, first_axis)
        for part in parts:
            by_token[(..., where, *part)] = new[(..., *part)]
        return edited

    return Edit(site, layer, apply, *_extent(positions))


def edit_residual(
    layer: int, positions: Sequence[int], values: Float[Tensor, "... position d_model"], add: bool = False
) -> Edit:
    """Write `values`, one row for each position, into the residual stream, or add them to it."""
    if not add:
        return replace("residual", layer, positions, values)

    def apply(residual: Tensor, start: int) -> Tensor:
        which, where = _visible(positions, start, residual.shape[-2])
        edited, new = residual.clone(), values[..., which, :].to(residual.device)
        edited[..., where, :] = (residual[..., where, :] + new).to(residual.dtype)
        return edited

    return Edit("residual", layer, apply, *_extent(positions))


def replace_heads(
    layer: int,
    heads: Sequence[int],
    positions: Sequence[int],
    values: Float[Tensor, "... position head width"],
) -> Edit:
    """Write some heads' outputs at some positions. `values` covers all of the layer's heads."""
    return replace("z", layer, positions, values, heads)


def fill_heads(
    layer: int, heads: Sequence[int], fill: Callable[[int, int], Tensor] | None = None, first: int = 0
) -> Edit:
    """Replace some heads' outputs at every position, with zeros or with `fill(start, count)`, which
    broadcasts to [token, head, width] over all of the layer's heads. `first` is a promise that before
    that position the fill is what the heads hold anyway.
    """

    def apply(z: Tensor, start: int) -> Tensor:
        edited = z.clone()
        new = torch.zeros_like(z) if fill is None else fill(start, z.shape[-3]).to(z)
        edited[..., list(heads), :] = new[..., list(heads), :]
        return edited

    return Edit("z", layer, apply, first)


def by_layer(heads: Iterable[tuple[int, int]]) -> dict[int, list[int]]:
    """Group `(layer, head)`s by their layer, in order."""
    layers = defaultdict(list)
    for layer, head in sorted(heads):
        layers[layer].append(head)
    return dict(layers)
