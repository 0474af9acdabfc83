"""CL's two paradigms (D.2): a model works through the table's tokens, or reads them directly."""

from typing import Literal, NamedTuple

import xarray as xr

from cellmech.results.intervals import FEWEST_TABLES, Interval, count_tables, interval
from cellmech.results.result import Result
from cellmech.results.stages import CELLS, Stages, summed_effect

# The effect at the two cells above which they count as holding part of the work.
CARRYING = 0.25


class Paradigm(NamedTuple):
    name: Literal["through the table", "direct", "undecided"]
    cells: Interval


def _counted_from_one(first_of_two: int, last_of_two: int, layers: int) -> Stages:
    return Stages.around(range(first_of_two - 1, last_of_two), layers)


# Section 3.1 for the first, and Table 6 for the others.
PAPER_STAGES = {
    "Qwen3-4B": _counted_from_one(17, 23, 36),
    "Qwen3-0.6B": _counted_from_one(13, 18, 28),
    "Qwen2.5-32B": _counted_from_one(27, 46, 64),
    "Llama-3.2-3B": _counted_from_one(12, 14, 28),
    "Llama-3.1-8B": _counted_from_one(13, 15, 32),
}


def cells_at_their_peak(swap: Result) -> xr.DataArray:
    """Give each example's effect at the two cells, at the layer where it peaks on the other tables.

    Its own table plays no part in choosing the layer, so the highest of many noisy layers cannot pass for an effect.
    """
    cells = summed_effect(swap, CELLS)
    by_table = (cells * swap.data["weight"]).groupby("table").sum()
    peak = (by_table.sum("table") - by_table).argmax("layer")
    assert isinstance(peak, xr.DataArray)
    chosen = peak.sel(table=cells["table"].to_numpy()).to_numpy()
    return cells.isel(layer=xr.DataArray(chosen, dims="example")).drop_vars("layer")


def find_paradigm(swap: Result) -> Paradigm:
    """Say whether swapping two headers changes what the cells under them hold, in a way that decides the answer."""
    cells = cells_at_their_peak(swap)
    found = interval(cells, swap.data["weight"])
    if count_tables(cells) >= FEWEST_TABLES:
        if found.low > CARRYING:
            return Paradigm("through the table", found)
        if found.high <= CARRYING:
            return Paradigm("direct", found)
    return Paradigm("undecided", found)
