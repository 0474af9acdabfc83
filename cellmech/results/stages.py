"""Where a model's three stages lie, by a fixed rule on its own measurements that presupposes no mechanism."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from cellmech.errors import InputError
from cellmech.results.intervals import FEWEST_TABLES, count_tables, estimate
from cellmech.results.mechanism import LAST_TOKEN
from cellmech.results.result import Result, check_same_model

CELLS = [8, 10]
HEADERS = {"column": [2, 4], "row": [4, 6]}
# At its peak an effect must exceed this, and its interval must exclude 0.
SMALLEST_PEAK = 0.1


class Stages(NamedTuple):
    """The blocks of Stages I, II and III, which bind the question to headers, locate the cell and move its value."""

    binding: range
    locating: range
    moving: range

    @classmethod
    def around(cls, locating: range, n_layers: int) -> "Stages":
        """Build the stages from Stage II. The layers before it are Stage I, and those after it Stage III."""
        return cls(range(locating.start), locating, range(locating.stop, n_layers))

    @property
    def located(self) -> range:
        """These are the residual streams after Stage I and before Stage III: Stage II's inputs, and its output."""
        return range(self.locating.start, self.locating.stop + 1)


def summed_effect(result: Result, regions: list[int]) -> xr.DataArray:
    """Add up the separate effects of some regions, for each example and layer."""
    return result.data["effect_by_example"].sel(region=regions).sum("region", skipna=False)


def is_swap_map(result: Result, with_cells: bool = False) -> bool:
    """Say whether a result is a swap map of rows or columns that holds the headers, and the two cells if asked."""
    change = result.settings.get("change")
    if result.kind != "regions" or result.settings.get("protocol") != "swap" or change not in HEADERS:
        return False
    wanted = HEADERS[change] + CELLS if with_cells else HEADERS[change]
    return set(wanted) <= set(result.data["region"].to_numpy().tolist())


def _clear_peak(swap: Result, regions: list[int]) -> tuple[np.ndarray, int | None]:
    """Return some regions' effect at each measured layer, and the index of its peak if it has a clear one."""
    found = estimate("x", summed_effect(swap, regions), swap.data["weight"])
    effect = found["x"].to_numpy()
    peak = int(np.argmax(effect))
    return effect, peak if effect[peak] > SMALLEST_PEAK and found["x_low"][peak] > 0 else None


def headers_read_by(swap: Result) -> int | None:
    """Find the first measured layer after the swapped headers' peak at which their effect is under half of it.

    That is the number of layers if it never falls so far, and None if the result shows no such peak.
    """
    if not is_swap_map(swap):
        return None
    effect, peak = _clear_peak(swap, HEADERS[swap.settings["change"]])
    if peak is None:
        return None
    fallen = swap.data["layer"].to_numpy()[peak:][effect[peak:] < effect[peak] / 2]
    return int(fallen[0]) if len(fallen) else swap.provenance["model"]["layers"]


def can_place_stage_three(mechanism: Result | None) -> bool:
    """Say whether a mechanism test has enough tables to show when the answer reaches the last token."""
    if mechanism is None:
        return False
    return count_tables(mechanism.data["share_by_example"].sel(site=LAST_TOKEN)) >= FEWEST_TABLES


def _answer_at_last_token(swap: Result, mechanism: Result | None) -> xr.DataArray:
    """Return, by layer, how far the last token holds the answer. A swap map cannot tell that from its address."""
    if mechanism is not None and can_place_stage_three(mechanism):
        return mechanism.data["share"].sel(site=LAST_TOKEN, outcome="answer")
    return swap.data["end_effect"].sel(part=LAST_TOKEN)


def find_stages(swap: Result, mechanism: Result | None = None) -> Stages | None:
    """Find the three stages from a swap map, or return None if its headers have no effect or it is another kind of map.

    Stage I lasts until the swapped headers' effect falls below half its peak. Stage III begins with the block after
    which the last token holds the answer on most tables, by a result of `find_mechanism`. Stage II lies between, and
    may be empty. Without a usable `mechanism`, Stage III begins where the last token's effect in the map passes a
    half, which is too early if the last token holds the cell's address first.
    """
    if mechanism is not None:
        if mechanism.kind != "mechanism":
            raise InputError(f"The stages need a result of cm.find_mechanism, but were given a {mechanism.kind} one.")
        check_same_model(mechanism, swap.provenance["model"], "This mechanism result")
    read = headers_read_by(swap)
    if read is None:
        return None
    held = _answer_at_last_token(swap, mechanism)
    layers = held["layer"].to_numpy()
    arrived = layers[held.to_numpy() > 0.5]
    # A layer is a block's input, so the block before it brought the answer. If none shows it, it comes after them all.
    moving = max(int(arrived[0]) - 1, 0) if len(arrived) else int(layers[-1])
    return Stages.around(range(min(read, moving), moving), swap.provenance["model"]["layers"])


def find_stages_by_cells(swap: Result) -> Stages | None:
    """Find the stages as runs of format version 1 have them, which presupposes that cells carry their headers' names.

    Stage II is the band of layers around the peak of the two cells' effect, in which that effect is at least half
    its peak and exceeds the effect of the swapped headers.
    """
    if not is_swap_map(swap, with_cells=True):
        return None
    effect, peak = _clear_peak(swap, CELLS)
    if peak is None:
        return None
    headers, _ = _clear_peak(swap, HEADERS[swap.settings["change"]])
    inside, layers = (effect >= effect[peak] / 2) & (effect > headers), swap.data["layer"].to_numpy()
    if not inside[peak]:
        return None
    first = last = peak
    while first > 0 and inside[first - 1]:
        first -= 1
    while last + 1 < len(layers) and inside[last + 1]:
        last += 1
    return Stages.around(range(layers[first], layers[last] + 1), swap.provenance["model"]["layers"])
