"""Means with 95% intervals, in which the table is the unit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float
from scipy.sparse import csr_array

from cellmech.results import bounds
from cellmech.results.bounds import Cells

ByExample = Float[np.ndarray, "example cell"]

# The intervals are shown to cover the truth from this many tables up.
FEWEST_TABLES = 5

ENDINGS = ("", "_low", "_high")


class Interval(NamedTuple):
    """A measured value and the bounds of its 95% interval. The bounds are NaN where there is no interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        limits = "no interval" if np.isnan(self.low) else f"{self.low:.2f}, {self.high:.2f}"
        return f"{self.value:.2f} [{limits}]"


def flattened(values: xr.DataArray, weights: xr.DataArray | None = None) -> tuple[ByExample, ByExample]:
    """Return the values and their weights, with all dimensions but `example` flattened into cells.

    A missing value gets no weight, so that it never counts as zero.
    """
    values = values.transpose("example", ...)
    flat = values.to_numpy().reshape(len(values), -1).astype(float)
    missing = np.isnan(flat)
    if weights is None:
        mass = np.ones(flat.shape)
    else:
        mass = weights.broadcast_like(values).transpose(*values.dims).to_numpy().reshape(flat.shape)
    return np.where(missing, 0.0, flat), np.where(missing, 0.0, mass)


def _examples_of_tables(values: xr.DataArray) -> csr_array:
    """Make the matrix that adds up the examples of each table."""
    owner = np.unique(values["table"].to_numpy(), return_inverse=True)[1]
    return csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))


def count_tables(values: xr.DataArray) -> int:
    """Count the tables behind the cell that has fewest. A cell with no value at all is passed over."""
    if not values.size:
        return 0
    counts = (_examples_of_tables(values) @ flattened(values)[1] > 0).sum(0)
    return int(counts[counts > 0].min()) if counts.any() else 0


def _right_or_wrong(flat: ByExample, mass: ByExample, weighted: bool) -> Bool[np.ndarray, " cell"]:
    """Mark the cells that hold outcomes of 0 and 1, or differences between such outcomes.

    An effect can be exactly 0 in every example, by causality, and is then no outcome. So a cell that never varies
    counts only if it is unweighted and every other cell holds outcomes too.
    """
    whole = ((flat == 0) | (abs(flat) == 1)).all(0)
    if whole.all() and not weighted:
        return whole
    seen = [((flat == outcome) & (mass != 0)).any(0) for outcome in (-1, 0, 1)]
    return whole & (np.sum(seen, axis=0) > 1)


def _outcome_bounds(flat: ByExample, mass: ByExample, by_table: csr_array, signed: bool) -> tuple[Cells, Cells]:
    """Bound the mean of right-or-wrong outcomes or, if `signed`, of their paired differences.

    The number of trials lies between those of the tables and of the examples, by how far a table's examples agree
    (after Korn and Graubard). Where no outcome differs there is no telling, and it is that of the tables.
    """
    gained, lost = (((flat == sign) * mass).sum(0) / mass.sum(0) for sign in (1, -1))
    weights = by_table @ mass
    tables = bounds.effective_count(weights)
    error, _ = bounds.jackknife(by_table @ (flat * mass), weights)
    variance = gained + lost - (gained - lost) ** 2
    implied = variance * (bounds.NORMAL / (bounds.reach(tables) * error)) ** 2
    trials = np.clip(np.where(variance > 1e-12, implied, 0), tables, bounds.effective_count(mass))
    if signed:
        return bounds.lowest_difference(gained, lost, trials), -bounds.lowest_difference(lost, gained, trials)
    return bounds.lowest_share(gained, trials), bounds.highest_share(gained, trials)


def _limits(values: xr.DataArray, flat: ByExample, weighted: bool, share: bool | None) -> tuple[float, float]:
    """Return the range in which the values can lie.

    Unless `share` says, that is read from the values. One cell of numbers is too little to go on: a few differences
    can all be 0 or 1 by chance.
    """
    if share or (share is None and values.dtype == bool):
        return 0, 1
    if share is False or weighted or flat.shape[1] == 1 or (flat < 0).any():
        return -np.inf, np.inf
    return 0, 1 if (flat <= 1).all() else np.inf


@np.errstate(invalid="ignore", divide="ignore")
def _mean_and_bounds(
    values: xr.DataArray, weights: xr.DataArray | None, share: bool | None
) -> tuple[Cells, Cells, Cells]:
    flat, mass = flattened(values, weights)
    by_table, weighted = _examples_of_tables(values), weights is not None and values.dtype != bool
    totals, table_weights = by_table @ (flat * mass), by_table @ mass
    mean = totals.sum(0) / table_weights.sum(0)
    low, high = bounds.mean_bounds(totals, table_weights)
    least, most = _limits(values, flat, weighted, share)
    several = (table_weights != 0).sum(0) > 1
    outcomes = several & _right_or_wrong(flat, mass, weighted and not share) & (mass >= 0).all(0)
    if outcomes.any():
        low[outcomes], high[outcomes] = _outcome_bounds(flat[:, outcomes], mass[:, outcomes], by_table, least < 0)
    low, high = np.minimum(np.maximum(low, least), mean), np.maximum(np.minimum(high, most), mean)
    return mean, np.where(several, low, np.nan), np.where(several, high, np.nan)


def estimate(
    name: str, values: xr.DataArray, weights: xr.DataArray | None = None, *, share: bool | None = None
) -> dict[str, xr.DataArray]:
    """Average `values` over the examples, and give each mean a 95% interval.

    `values` needs an `example` dimension and a `table` coordinate. The variables returned are `name`, `name_low`,
    `name_high` and `name_by_example`. Ratios weighted by their denominators give the ratio of the means. A cell
    measured on a single table has no interval.

    `share` says whether the values can only lie between 0 and 1, as a difference of two shares cannot. By default
    they are shares if they are booleans, or if they have no weights and are all 0 or 1, or fill several cells and all
    lie in that range.
    """
    values = values.transpose("example", ...)
    if share is None and weights is None and values.fillna(0).isin([0, 1]).all():
        share = True
    like = values.isel(example=0, drop=True).astype(float)
    summary = zip(ENDINGS, _mean_and_bounds(values, weights, share), strict=True)
    variables = {name + end: like.copy(data=part.reshape(like.shape)) for end, part in summary}
    return variables | {f"{name}_by_example": values}


def interval(values: xr.DataArray, weights: xr.DataArray | None = None, *, share: bool | None = None) -> Interval:
    """Return the mean and its interval, as `estimate` does, for values that hold one number for each example."""
    return Interval(*(part.item() for part in _mean_and_bounds(values, weights, share)))


def as_variables(name: str, dim: str, intervals: Mapping[str, Interval]) -> dict[str, xr.DataArray]:
    """Lay out labelled intervals along `dim`, as the variables `name`, `name_low` and `name_high`."""
    parts = zip(ENDINGS, np.array(list(intervals.values())).T, strict=True)
    return {name + end: xr.DataArray(part, {dim: list(intervals)}) for end, part in parts}


def stored_interval(data: xr.Dataset, name: str) -> Interval:
    """Read a measure and its bounds from `data`, which must be narrowed to one cell of that measure."""
    return Interval(*(float(data[name + end]) for end in ENDINGS))
