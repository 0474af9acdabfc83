"""Intervals for what is not a mean over examples. Most compute their statistic anew in each bootstrap draw."""

import warnings

import numpy as np
import xarray as xr
from jaxtyping import Float

from cellmech.results import bounds
from cellmech.results.intervals import Interval, count_tables, flattened

DRAWS = 1000
SEED = 0

Limits = tuple[float, float]
NO_LIMITS: Limits = (-np.inf, np.inf)


def draw_counts(values: xr.DataArray) -> Float[np.ndarray, "draw example"]:
    """Count how often each example occurs in each draw.

    A table's examples are drawn together, and draw 0 is the sample itself.
    """
    names, owner = np.unique(values["table"].to_numpy(), return_inverse=True)
    counts = np.random.default_rng(SEED).multinomial(len(names), np.full(len(names), 1 / len(names)), DRAWS)
    return np.vstack([np.ones(len(owner)), counts[:, owner]])


def drawn_means(values: xr.DataArray, weights: xr.DataArray | None = None) -> xr.DataArray:
    """Average over the examples in each draw, along a new `draw` dimension."""
    like = values.isel(example=0, drop=True)
    counts, (flat, mass) = draw_counts(values), flattened(values, weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = counts @ (flat * mass) / (counts @ mass)
    return xr.DataArray(means.reshape(-1, *like.shape), dims=["draw", *like.dims], coords=like.coords)


def drawn_bounds(
    draws: Float[np.ndarray, "draw *cell"], tables: int, limits: Limits = NO_LIMITS, step: float = 0
) -> tuple[bounds.Cells, bounds.Cells]:
    """Bound a statistic from its draws, of which draw 0 is the sample.

    The draws' percentiles are stretched as far as a mean's interval is on so many tables. Sampling noise also biases
    a statistic such as an entropy or an overlap, and resampling shows as little as half of that bias, so the
    interval reaches back by twice what it shows. A statistic that moves in whole steps, such as a layer, has its
    bounds rounded to them.
    """
    value = draws[0]
    if tables < 2:
        return value * np.nan, value * np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        centre = np.nanmean(draws[1:], axis=0)
        low, high = np.nanquantile(draws[1:], [bounds.TAIL, 1 - bounds.TAIL], axis=0)
    stretch = bounds.reach(tables) * np.sqrt(tables / (tables - 1)) / bounds.NORMAL
    unbiased = value + 2 * stretch * (value - centre)
    low = np.minimum(value, unbiased) - stretch * abs(centre - low)
    high = np.maximum(value, unbiased) + stretch * abs(high - centre)
    if step:
        low, high = (value + np.round((bound - value) / step) * step for bound in (low, high))
    return np.clip(low, *limits), np.clip(high, *limits)


def drawn_interval(
    draws: xr.DataArray | np.ndarray, tables: int, limits: Limits = NO_LIMITS, step: float = 0
) -> Interval:
    """Return the value and interval of a statistic that is one number in each draw."""
    numbers = np.asarray(draws, float)
    return Interval(float(numbers[0]), *map(float, drawn_bounds(numbers, tables, limits, step)))


def summarise(
    name: str, draws: xr.DataArray, values: xr.DataArray, limits: Limits = NO_LIMITS, step: float = 0
) -> dict[str, xr.DataArray]:
    """Turn a statistic's draws into the variables `name`, `name_low` and `name_high`.

    `values` are those that were drawn from, and `limits` the range in which the statistic can lie.
    """
    value = draws.isel(draw=0, drop=True).astype(float)
    low, high = drawn_bounds(draws.transpose("draw", ...).to_numpy().astype(float), count_tables(values), limits, step)
    return {name: value, f"{name}_low": value.copy(data=low), f"{name}_high": value.copy(data=high)}


def auroc(score: xr.DataArray, positive: xr.DataArray) -> Interval:
    """Measure the chance that a positive example outscores a negative one.

    Ties count half, and an example with no score takes no part. The interval counts tables, not examples.
    """
    sides = score.where(positive), score.where(~positive)
    positives, negatives = (side.dropna("example").to_numpy() for side in sides)
    if not (positives.size and negatives.size):
        return Interval(np.nan, np.nan, np.nan)
    area = float((np.sign(positives[:, None] - negatives).mean() + 1) / 2)
    if count_tables(score) < 2:
        return Interval(area, np.nan, np.nan)
    tables = [count_tables(side) for side in sides]
    return Interval(area, bounds.lowest_auroc(area, *tables), 1 - bounds.lowest_auroc(1 - area, *tables))


def entropy(shares: xr.DataArray, dim: str) -> xr.DataArray:
    """Compute the entropy of the shares along `dim`, in nats."""
    return -(shares * np.log(shares.where(shares != 0, 1))).sum(dim, skipna=False)


def thirds(layers: xr.DataArray) -> list[list[int]]:
    """Divide the layers into early, middle and late."""
    return [part.tolist() for part in np.array_split(layers.to_numpy(), 3)]
