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
    binding: range
    locating: range
    moving: range

    @classmethod
    def around(cls, locating: range, n_layers: int) -> "Stages":
        return cls(range(locating.start), locating, range(locating.stop, n_layers))


def summed_effect(result: Result, regions: list[int]) -> xr.DataArray:
    """The sum of some regions' separate effects, for each example and layer."""
    return result.data["effect_by_example"].sel(region=regions).sum("region", skipna=False)


def find_stages(swap: Result) -> Stages | None:
    """Stage II is the band around the peak of the two cells' effect in which that effect is at least half
    its peak and exceeds the swapped headers'. Without a clear peak there is none.
    """
    change = swap.settings.get("change")
    if swap.settings.get("protocol") != "swap" or change not in HEADERS:
        return None
    if not {*CELLS, *HEADERS[change]} <= set(swap.data["region"].to_numpy().tolist()):
        return None
    cells, headers = (estimate("x", summed_effect(swap, r), swap.data["weight"]) for r in (CELLS, HEADERS[change]))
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
