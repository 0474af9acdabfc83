"""Means with 95% intervals, from a seeded bootstrap over tables."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float

DRAWS = 1000
SEED = 0


class Interval(NamedTuple):
    """A measured value and the bounds of its 95% interval. The bounds are NaN where there is no interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        bounds = "no interval" if np.isnan(self.low) else f"{self.low:.2f}, {self.high:.2f}"
        return f"{self.value:.2f} [{bounds}]"


def resamples(tables: Sequence[str] | np.ndarray) -> Float[np.ndarray, "draw example"]:
    """Count how often each example occurs in each bootstrap draw. A table's examples are drawn together."""
    names, owner = np.unique(np.asarray(tables), return_inverse=True)
    counts = np.random.default_rng(SEED).multinomial(len(names), np.full(len(names), 1 / len(names)), DRAWS)
    return counts[:, owner].astype(float)


def weighted_means(
    counts: Float[np.ndarray, "draw example"], values: xr.DataArray, weights: xr.DataArray | None
) -> Float[np.ndarray, "draw cell"]:
    """Average `values` over the examples, once for each row of `counts`.

    All other dimensions are flattened into cells. NaN counts as missing, never as zero.
    """
    values = values.transpose("example", ...)
    flat = values.to_numpy().reshape(len(values), -1).astype(float)
    if weights is None:
        mass = np.ones(flat.shape)
    else:
        mass = weights.broadcast_like(values).transpose(*values.dims).to_numpy().reshape(flat.shape)
    mass = np.where(np.isnan(flat), 0.0, mass)
    with np.errstate(invalid="ignore", divide="ignore"):
        return counts @ np.nan_to_num(flat * mass) / (counts @ mass)


def _tables_measured(values: xr.DataArray) -> np.ndarray:
    """Count, for each cell, the tables on which it has a value. The first dimension must be `example`."""
    owner = np.unique(values["table"].to_numpy(), return_inverse=True)[1]
    examples_of_table = np.eye(owner.max() + 1)[:, owner]
    present = values.notnull().to_numpy().reshape(len(values), -1)
    return ((examples_of_table @ present) > 0).sum(0)


def estimate(name: str, values: xr.DataArray, weights: xr.DataArray | None = None) -> dict[str, xr.DataArray]:
    """Average `values` over the examples, and give each mean a 95% interval.

    `values` needs an `example` dimension and a `table` coordinate. The variables returned are `name`, `name_low`,
    `name_high` and `name_by_example`. Ratios weighted by their denominators give the ratio of the means. A cell
    measured on a single table has no interval.
    """
    values = values.transpose("example", ...)
    tables = values["table"].to_numpy()
    mean = weighted_means(np.ones((1, len(values))), values, weights)[0]
    draws = weighted_means(resamples(tables), values, weights) if len(set(tables)) > 1 else mean[None]
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    if (partial := np.isnan(low) & ~np.isnan(mean)).any():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            low[partial], high[partial] = np.nanquantile(draws[:, partial], [0.025, 0.975], axis=0)
    lone = _tables_measured(values) < 2
    low[lone] = high[lone] = np.nan
    like = values.isel(example=0, drop=True).astype(float)
    summary = {"": mean, "_low": low, "_high": high}
    variables = {name + end: like.copy(data=part.reshape(like.shape)) for end, part in summary.items()}
    return variables | {f"{name}_by_example": values}


def interval(values: xr.DataArray, weights: xr.DataArray | None = None) -> Interval:
    """Return the mean and its interval, as `estimate` does, for values that hold one number for each example."""
    found = estimate("x", values, weights)
    return Interval(*(float(found[name]) for name in ("x", "x_low", "x_high")))


def stored_interval(data: xr.Dataset, name: str) -> Interval:
    """Read a measure and its bounds from `data`, which must be narrowed to one cell of that measure."""
    return Interval(*(float(data[name + end]) for end in ("", "_low", "_high")))
