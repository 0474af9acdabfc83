"""Sets of experts: the most used ones, and how far two tasks agree on them."""

import numpy as np
import xarray as xr

from cellmech.hashing import fraction
from cellmech.results.statistics import drawn_means


def most_used(shares: xr.DataArray, count: int) -> xr.DataArray:
    """A 1 at each layer's `count` experts of largest share. Ties go to the earlier expert."""
    shares = shares.transpose(..., "expert")
    rank = np.argsort(np.argsort(-shares.to_numpy(), axis=-1, kind="stable"), axis=-1)
    return shares.copy(data=rank < count).where(shares.notnull())


def drawn_overlap(share: xr.DataArray, count: int) -> xr.DataArray:
    """In each draw and layer, how many of the table experts are also the most used on each other task.
    `"other tables"` compares two halves of the tables, which is as high as noise lets an overlap go.
    """
    own = share.sel(task="tables", drop=True)
    tables = set(own["table"].to_numpy()[own.notnull().any(["layer", "expert"]).to_numpy()])
    half = own["table"].isin(sorted(tables, key=lambda table: fraction("halves", str(table)))[::2])
    first, second = (most_used(drawn_means(own.where(side)), count) for side in (half, ~half))
    used = most_used(drawn_means(share), count)
    common = (used.sel(task="tables", drop=True) * used.drop_sel(task="tables")).rename(task="against")
    ceiling = (first * second).expand_dims(against=["other tables"])
    return xr.concat([common, ceiling], "against").sum("expert", skipna=False)
