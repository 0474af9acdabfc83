"""Intervals for what is not a mean over examples: the statistic is computed anew in each bootstrap draw."""

import warnings

import numpy as np
import xarray as xr

from cellmech.results.intervals import resamples, weighted_means


def draw_counts(values: xr.DataArray) -> np.ndarray:
    """Count how often each example occurs in each draw. Draw 0 is the sample itself."""
    return np.vstack([np.ones(values.sizes["example"]), resamples(values["table"].to_numpy().tolist())])


def drawn_means(values: xr.DataArray) -> xr.DataArray:
    """Average over the examples in each draw, along a new `draw` dimension."""
    like = values.isel(example=0, drop=True)
    means = weighted_means(draw_counts(values), values, None)
    return xr.DataArray(means.reshape(-1, *like.shape), dims=["draw", *like.dims], coords=like.coords)


def summarise(name: str, draws: xr.DataArray) -> dict[str, xr.DataArray]:
    """Turn a statistic's draws into the variables `name`, `name_low` and `name_high`.

    Resampling biases statistics such as an entropy or an overlap, so the interval is widened where needed to
    include the measured value.
    """
    value = draws.isel(draw=0, drop=True).astype(float)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = np.nanquantile(draws.transpose("draw", ...)[1:].astype(float), [0.025, 0.975], axis=0)
    return {
        name: value,
        f"{name}_low": value.copy(data=np.minimum(low, value.to_numpy())),
        f"{name}_high": value.copy(data=np.maximum(high, value.to_numpy())),
    }


def drawn_auroc(score: xr.DataArray, positive: xr.DataArray) -> xr.DataArray:
    """Compute, in each draw, the chance that a positive example outscores a negative one.

    Ties count half, and an example with no score takes no part.
    """
    scored = score.notnull().to_numpy()
    counts, scores, labels = draw_counts(score)[:, scored], score.to_numpy()[scored], positive.to_numpy()[scored]
    wins = (np.sign(scores[labels, None] - scores[None, ~labels]) + 1) / 2
    positives, negatives = counts[:, labels], counts[:, ~labels]
    with np.errstate(invalid="ignore"):
        area = ((positives @ wins) * negatives).sum(1) / (positives.sum(1) * negatives.sum(1))
    return xr.DataArray(area, dims="draw")


def entropy(shares: xr.DataArray, dim: str) -> xr.DataArray:
    """Compute the entropy of the shares along `dim`, in nats."""
    return -(shares * np.log(shares.where(shares != 0, 1))).sum(dim, skipna=False)


def thirds(layers: xr.DataArray) -> list[list[int]]:
    """Divide the layers into early, middle and late."""
    return [part.tolist() for part in np.array_split(layers.to_numpy(), 3)]
