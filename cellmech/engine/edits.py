"""Changes to a model's activations. One edit serves packed runs and TransformerLens's hooks alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.sites import SITES, Part
from cellmech.errors import check_choice


@dataclass(frozen=True, eq=False)
class Edit:
    """An edit changes one layer's activation at one of `sites.SITES`, which gives the activation's layout.

    `apply(activation, start)` returns an edited copy of the tokens from position `start` on. Nothing before
    position `first` changes.
    """

    site: str
    layer: int
    apply: Callable[[Tensor, int], Tensor]
    first: int = 0

    def __post_init__(self) -> None:
        # No pass visits an unknown site, so the edit would read as having no effect.
        check_choice("site", self.site, SITES)


def attention_edits(edits: Iterable[Edit], layer: int) -> list[Edit]:
    """Pick out the edits of one layer's attention scores or pattern."""
    return [edit for edit in edits if edit.layer == layer and SITES[edit.site].part is Part.ATTENTION_WEIGHTS]


def _visible(positions: Sequence[int], start: int, count: int) -> tuple[list[int], list[int]]:
    """Return which of `positions` lie in the `count` tokens from `start`, and where in them."""
    which = [index for index, position in enumerate(positions) if start <= position < start + count]
    return which, [positions[index] - start for index in which]


def edit_residual(
    layer: int, positions: Sequence[int], values: Float[Tensor, "... position d_model"], add: bool = False
) -> Edit:
    """Write `values`, one row for each position, into the residual stream, or add them to it."""

    def apply(residual: Tensor, start: int) -> Tensor:
        which, where = _visible(positions, start, residual.shape[-2])
        edited, new = residual.clone(), values[..., which, :].to(residual.device)
        if add:
            new = residual[..., where, :] + new
        edited[..., where, :] = new.to(residual.dtype)
        return edited

    return Edit("residual", layer, apply, min(positions))


def replace_heads(
    layer: int,
    heads: Sequence[int],
    positions: Sequence[int],
    values: Float[Tensor, "... position head width"],
) -> Edit:
    """Write some heads' outputs at some positions. `values` covers all of the layer's heads."""

    def apply(z: Tensor, start: int) -> Tensor:
        which, where = _visible(positions, start, z.shape[-3])
        edited, new = z.clone(), values[..., which, :, :].to(z)
        for head in heads:
            edited[..., where, head, :] = new[..., head, :]
        return edited

    return Edit("z", layer, apply, min(positions))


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
