"""Sets of experts: the most used ones, and how far two tasks agree on them."""

import numpy as np
import xarray as xr

from cellmech.hashing import fraction
from cellmech.results.intervals import Interval
from cellmech.results.statistics import drawn_interval, drawn_means


def most_used(shares: xr.DataArray, count: int) -> xr.DataArray:
    """Mark with a 1 each layer's `count` experts of largest share. Ties go to the earlier expert."""
    shares = shares.transpose(..., "expert")
    rank = np.argsort(np.argsort(-shares.to_numpy(), axis=-1, kind="stable"), axis=-1)
    return shares.copy(data=rank < count).where(shares.notnull())


def drawn_overlap(share: xr.DataArray, count: int) -> xr.DataArray:
    """Count, in each draw and layer, the experts that are most used both on tables and on each other task.

    The entry `"other tables"` compares two halves of the tables, which is as high as noise lets an overlap go.
    """
    own = share.sel(task="tables", drop=True)
    measured = own.notnull().any(["layer", "expert"]).to_numpy()
    tables = sorted(set(own["table"].to_numpy()[measured]), key=lambda table: fraction("halves", str(table)))
    in_first_half = own["table"].isin(tables[::2])
    first = most_used(drawn_means(own.where(in_first_half)), count)
    second = most_used(drawn_means(own.where(~in_first_half)), count)
    used = most_used(drawn_means(share), count)
    common = (used.sel(task="tables", drop=True) * used.drop_sel(task="tables")).rename(task="against")
    ceiling = (first * second).expand_dims(against=["other tables"])
    return xr.concat([common, ceiling], "against").sum("expert", skipna=False)


def overlap_interval(draws: xr.DataArray, tables: int, count: int) -> Interval:
    """Bound an overlap that is averaged over layers, and given as a share of the `count` most used experts.

    Averaging removes the noise of single layers but not their common bias, for which up to half an expert is added.
    """
    value, low, high = drawn_interval(draws, tables, (-1, 1))
    return Interval(value, low, min(high + min(1 / count, high - low) / 2, 1))
