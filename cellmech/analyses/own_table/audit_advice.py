"""Whether another layout is read better: chosen on some rows, and measured on the others. It needs no model."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from cellmech.results.intervals import FEWEST_TABLES, count_tables, interval


def advise(right: xr.DataArray, chooses: xr.DataArray, own: str, tokens: Mapping[str, int]) -> dict[str, Any]:
    """Choose the layout that gains most over `own` on the examples marked by `chooses`, and test it on the rest.

    `right` is 1, 0 or NaN by example and layout, and its `table` coordinate names each example's row, the unit of the
    interval. Only one layout is tested, so trying many cannot make a gain out of luck. Ties go to the shorter layout.
    """
    asked = [str(name) for name in right["layout"].to_numpy() if right.sel(layout=name).notnull().any()]
    if own not in asked:
        return {"status": "own not asked"}
    gains = right.sel(layout=asked) - right.sel(layout=own, drop=True)
    if len(asked) == 1:
        return {"status": "nothing to compare"}
    if right.sel(layout=own).min() == 1:
        return {"status": "all right"}
    choosing, testing = gains.isel(example=chooses), gains.isel(example=~chooses)
    if (rows := count_tables(testing.sel(layout=own))) < FEWEST_TABLES:
        return {"status": "too few rows", "rows": rows}
    on_choosing = choosing.mean("example").fillna(0)
    best = max(asked, key=lambda name: (float(on_choosing.sel(layout=name)), -tokens[name]))
    if on_choosing.sel(layout=best) <= 0:
        return {"status": "none ahead"}
    gain = testing.sel(layout=best, drop=True).dropna("example")
    if (rows := count_tables(gain)) < FEWEST_TABLES:
        return {"status": "too few rows", "rows": rows}
    bounded, paired = interval(gain, share=False), right.sel(example=gain["example"])
    return {
        "status": "helps" if bounded.low > 0 else "not shown",
        "layout": best,
        "rows": rows,
        "cells": gain.size,
        "accuracy": float(paired.sel(layout=best).mean()),
        "own_accuracy": float(paired.sel(layout=own).mean()),
        "gain": bounded.value,
        "gain_low": bounded.low,
        "gain_high": bounded.high,
        "token_ratio": tokens[best] / tokens[own],
    }
