"""Where a model's three stages lie, by a fixed rule on its own swap map."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from cellmech.results.intervals import estimate
from cellmech.results.result import Result

CELLS = [8, 10]
HEADERS = {"column": [2, 4], "row": [4, 6]}
# At its peak the cells' effect must exceed this, and its interval must exclude 0.
SMALLEST_PEAK = 0.1


class Stages(NamedTuple):
    """The layers of Stages I, II and III, which bind the question to headers, locate the cell and move its value."""

    binding: range
    locating: range
    moving: range

    @classmethod
    def around(cls, locating: range, n_layers: int) -> "Stages":
        """Build the stages from Stage II. The layers before it are Stage I, and those after it Stage III."""
        return cls(range(locating.start), locating, range(locating.stop, n_layers))


def summed_effect(result: Result, regions: list[int]) -> xr.DataArray:
    """Add up the separate effects of some regions, for each example and layer."""
    return result.data["effect_by_example"].sel(region=regions).sum("region", skipna=False)


def find_stages(swap: Result) -> Stages | None:
    """Find the three stages in a swap map, or return None if it has no clear peak or is another kind of map.

    Stage II is the band of layers around the peak of the two cells' effect, in which that effect is at least half
    its peak and exceeds the effect of the swapped headers.
    """
    change = swap.settings.get("change")
    if swap.settings.get("protocol") != "swap" or change not in HEADERS:
        return None
    if not {*CELLS, *HEADERS[change]} <= set(swap.data["region"].to_numpy().tolist()):
        return None
    cells = estimate("x", summed_effect(swap, CELLS), swap.data["weight"])
    headers = estimate("x", summed_effect(swap, HEADERS[change]), swap.data["weight"])
    effect, layers = cells["x"].to_numpy(), swap.data["layer"].to_numpy()
    first = last = peak = int(np.argmax(effect))
    inside = (effect >= effect[peak] / 2) & (effect > headers["x"].to_numpy())
    if not (inside[peak] and effect[peak] > SMALLEST_PEAK and cells["x_low"][peak] > 0):
        return None
    while first > 0 and inside[first - 1]:
        first -= 1
    while last + 1 < len(layers) and inside[last + 1]:
        last += 1
    return Stages.around(range(layers[first], layers[last] + 1), swap.provenance["model"]["layers"])
