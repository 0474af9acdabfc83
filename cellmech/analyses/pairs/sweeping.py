"""What the analyses of pairs share: their settings, the gap that a pair needs, and Eq. 1's effects."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, Literal

import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.arguments import whole_numbers
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.sweeps import Contrast, baselines, contrasts, sweep
from cellmech.engine.trace import EVERYTHING, Keep
from cellmech.errors import Excluded, InputError, check_choice
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.tasks.pairs import EncodedPair, Pair

Average = Literal["ratio-of-means", "mean-of-ratios"]
Patches = Callable[[Contrast], list[list[Edit]]]

MIN_GAP = 0.25
# In traces. One pair's patches inside the table fill many rows, so a larger batch would only risk more work.
LONG_SWEEP = 16


def begin(model: Model, kind: str, pairs: Sequence[Pair], direction: str, min_gap: float, **settings: Any) -> Analysis:
    check_choice("direction", direction, ("denoise", "noise"))
    if min_gap < 0:
        raise InputError(f"min_gap cannot be negative; got {min_gap}.")
    origins = {(p.origin.change, p.origin.protocol) if p.origin else ("text", "text") for p in pairs}
    change, protocol = origins.pop() if len(origins) == 1 else ("mixed", "mixed")
    analysis = Analysis(model, kind, direction=direction, min_gap=min_gap, change=change, protocol=protocol, **settings)
    analysis.notes["retargeted"] = getattr(pairs, "retargeted", [])
    return analysis


def encode_aligned(analysis: Analysis, pair: Pair) -> EncodedPair:
    """Tokenise a pair, and exclude it if a position means one thing in the clean prompt and another in the corrupt
    one.
    """
    encoded = pair.encode(analysis.encoder)
    encoded.regions()
    return encoded


def gaps_judged(analysis: Analysis) -> Analysis:
    """Give an analysis with no `min_gap`, for pairs that have passed it once. Otherwise rounding could take a pair
    out of only some of the later passes.
    """
    return analysis.with_settings(min_gap=-inf)


def measure_pairs(
    analysis: Analysis,
    batch: list[EncodedPair],
    measure: Callable[[list[Contrast]], Sequence[Measured]],
    keep: Keep = EVERYTHING,
) -> list[Measured]:
    """Exclude the pairs whose gap is too small, and record what `measure` makes of the others. Each record also has
    the `clean` and `corrupt` logit differences, unless `measure` gives those.
    """
    runner, min_gap = analysis.runner, analysis.settings["min_gap"]
    runs = contrasts(runner, batch, analysis.settings["direction"], keep)
    ends = [baselines(runner, run) for run in runs]
    usable = [at for at, (clean, corrupt) in enumerate(ends) if clean - corrupt >= min_gap and clean != corrupt]
    measured: list[Measured] = [Excluded(f"the clean-minus-corrupt gap is under min_gap={min_gap}")] * len(batch)
    for at, own in zip(usable, measure([runs[at] for at in usable]), strict=True):
        measured[at] = own if isinstance(own, Excluded) else {"clean": ends[at][0], "corrupt": ends[at][1], **own}
    return measured


def sweep_pairs(
    analysis: Analysis,
    batch: list[EncodedPair],
    patches: Patches,
    extras: Callable[[Contrast], dict[str, Any]] = lambda contrast: {},
) -> list[Measured]:
    """Record each pair's logit differences under its patches, or exclude a pair whose gap is too small."""

    def measure(runs: list[Contrast]) -> list[dict[str, Any]]:
        swept = sweep(analysis.runner, runs, [patches(run) for run in runs])
        return [{"patched": patched, **extras(run)} for run, patched in zip(runs, swept, strict=True)]

    return measure_pairs(analysis, batch, measure)


def _shares(records: Records, patched: xr.DataArray, direction: str) -> xr.DataArray:
    clean, corrupt = records.stack("clean"), records.stack("corrupt")
    return (patched - corrupt if direction == "denoise" else clean - patched) / (clean - corrupt)


def effects(
    records: Records, patched: xr.DataArray, direction: str, average: str = "ratio-of-means", raw: str = "logit_diff"
) -> dict[str, xr.DataArray]:
    """Estimate Eq. 1, scaled so that 1 is pivotal in either direction, beside the metric's values, named `raw`."""
    clean, corrupt = records.stack("clean"), records.stack("corrupt")
    # Some metrics, such as KL, are lower on the clean run.
    gap = clean - corrupt if (clean - corrupt).sum() >= 0 else corrupt - clean
    weight = gap if average == "ratio-of-means" else xr.ones_like(gap)
    return {
        **estimate("effect", _shares(records, patched, direction), weight),
        **estimate(raw, patched, share=False),
        **estimate(f"clean_{raw}", clean, share=False),
        **estimate(f"corrupt_{raw}", corrupt, share=False),
        "weight": weight,
    }


def patched_effects(
    analysis: Analysis, pairs: Sequence[Pair], patches: Patches, key: object
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the effect of each patch, as (example, patch), and the examples' weights. `key` identifies the patches."""
    direction = analysis.settings["direction"]
    records = analysis.map(
        pairs,
        partial(encode_aligned, analysis),
        lambda batch: sweep_pairs(analysis, batch, patches),
        traces=LONG_SWEEP,
        key=[direction, str(analysis.settings["min_gap"]), key],
    )
    patched = records.stack("patched", patch=range(len(records.rows[0]["patched"]))).drop_vars("patch")
    return _shares(records, patched, direction), records.stack("clean") - records.stack("corrupt")


def chosen_layers(analysis: Analysis, layers: Sequence[int] | None) -> list[int]:
    chosen = whole_numbers("A layer", analysis.layers if layers is None else layers)
    if not chosen:
        raise InputError("No layer was given to patch.")
    for layer in chosen:
        analysis.adapter.check_layer(layer)
    return chosen
