"""Phrases for captions, which say that something differs only where its interval shows it."""

from collections.abc import Iterable
from itertools import groupby

import xarray as xr

from cellmech.figures.charts import by_label, in_words, listing
from cellmech.results.intervals import FEWEST_TABLES, count_tables, interval


def some_layers(layers: Iterable[int], measured: Iterable[int]) -> str:
    """Names some of the measured layers, with neighbours joined: "layers 2–6 and 10"."""
    chosen = set(layers)
    runs = [list(run) for inside, run in groupby(measured, chosen.__contains__) if inside]
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs]
    return f"{'layer' if len(chosen) == 1 else 'layers'} {listing(spans)}" if chosen else "no layer"


def has_enough_tables(data: xr.Dataset) -> bool:
    """Says whether a result has the tables from which its intervals can be trusted."""
    return "table" in data.coords and len(set(data["table"].to_numpy().ravel())) >= FEWEST_TABLES


def against_level(data: xr.Dataset, measure: str, level: float, name: str) -> str:
    """Says in which layers a curve's interval lies clear of a level, as a predicate: "is above chance in layer 3"."""
    if not has_enough_tables(data):
        return f"rests on too few tables to be compared with {name}"
    layers = data["layer"].to_numpy()
    sides = {"above": data[f"{measure}_low"] > level, "below": data[f"{measure}_high"] < level}
    found = {side: layers[clear.to_numpy()] for side, clear in sides.items() if clear.any()}
    if not found:
        return f"is not shown to differ from {name} in any layer"
    names = name, "it"
    parts = [
        f"{side} {what} in {'every layer' if len(own) == len(layers) else some_layers(own, layers)}"
        for what, (side, own) in zip(names, found.items(), strict=False)
    ]
    return f"is {', and '.join(parts)}"


def extreme(data: xr.Dataset, measure: str, style: str = ".2f", lowest: bool = False) -> str:
    """Gives a curve's highest or lowest estimate with its layer: "0.91 (0.85 to 0.95), in layer 7"."""
    values = data[measure]
    if values.isnull().all():
        return "unknown"
    layer = int(values.idxmin("layer") if lowest else values.idxmax("layer"))
    return f"{in_words(data.sel(layer=layer), measure, style)}, in layer {layer}"


def each(data: xr.Dataset, dim: str, measure: str, style: str = ".2f") -> str:
    """Gives a measure for each label that has it: "typed, 86% (76% to 93%); mixed, 61% (48% to 72%)"."""
    found = {label: own for label, own in by_label(data, dim).items() if own[measure].notnull()}
    return "; ".join(f"{label}, {in_words(own, measure, style)}" for label, own in found.items()) or "none"


def compared(first: xr.DataArray, second: xr.DataArray | float, weights: xr.DataArray | None = None) -> str:
    """Compares two sets of values example by example: "higher than", "lower than" or "not shown to differ from"."""
    difference = first.astype(float) - second
    if count_tables(difference) >= FEWEST_TABLES:
        _, low, high = interval(difference, weights, share=False)
        if low > 0 or high < 0:
            return "higher than" if low > 0 else "lower than"
    return "not shown to differ from"
