"""Changes to a model's activations. One edit serves packed runs and TransformerLens's hooks alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Edit:
    """`apply(activation, start)` returns an edited copy of the tokens from position `start` on.

    The `"residual"` (entering the block) is [..., token, d_model], `"z"` is [..., token, head, width], and
    `"scores"` and `"pattern"` are [..., head, token, key]. The `"router"`'s logits are [token, expert], and
    must stay finite. Nothing before position `first` changes.
    """

    site: str
    layer: int
    apply: Callable[[Tensor, int], Tensor]
    first: int = 0


def _visible(positions: Sequence[int], start: int, count: int) -> tuple[list[int], list[int]]:
    """Which of `positions` lie in the `count` tokens from `start`, and where in them."""
    which = [index for index, position in enumerate(positions) if start <= position < start + count]
    return which, [positions[index] - start for index in which]


def edit_residual(
    layer: int, positions: Sequence[int], values: Float[Tensor, "... position d_model"], add: bool = False
) -> Edit:
    """Write `values`, one row for each position, into the residual stream, or add them to it."""

    def apply(residual: Tensor, start: int) -> Tensor:
        which, where = _visible(positions, start, residual.shape[-2])
        edited, new = residual.clone(), values[..., which, :].to(residual.device)
        edited[..., where, :] = (residual[..., where, :] + new if add else new).to(residual.dtype)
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
    layers = defaultdict(list)
    for layer, head in sorted(heads):
        layers[layer].append(head)
    return dict(layers)
