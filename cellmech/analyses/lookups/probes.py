"""Are row and column indices linearly readable? Ridge probes on cells and delimiters (CL 4, C.3, C.4)."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.lookups.regression import MeansByKey, RidgeSums, look_up, predict
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.upstream import take_result
from cellmech.engine.backends.adapter import Model
from cellmech.engine.trace import Trace
from cellmech.errors import Excluded, InputError, check_choice
from cellmech.hashing import digest
from cellmech.results.intervals import estimate
from cellmech.results.records import Record, Records
from cellmech.results.result import Ranking, Result
from cellmech.tables.table import Table
from cellmech.tasks import splits
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.grid import TARGETS, TOKEN_KINDS, Grid, Samples, grid_of, seeded
from cellmech.tasks.lookup import Lookup

HELD_OUT = 0.2
PATTERNS = ("within a row", "across rows", "error growth")


def _features(trace: Trace, site: str, samples: Samples) -> Float[Tensor, "group sample feature"]:
    """A group is a layer of the residual stream, or one head's output."""
    at, layers = samples.positions.tolist(), range(trace.adapter.n_layers + (site == "residual"))
    stacked = torch.stack([trace[site, layer][at].to(trace.adapter.device) for layer in layers])
    return stacked if site == "residual" else stacked.transpose(1, 2).flatten(0, 1)


def _grid(analysis: Analysis, example: Lookup, held_out: bool) -> Grid:
    grid = grid_of(analysis.encoder, example, analysis.settings["seed"])
    if analysis.settings["split"] == "table":
        return grid
    random, kept = seeded("tokens", analysis.settings["seed"], example.table_id), {}
    for kind, samples in grid.samples.items():
        count = len(samples.positions)
        kept[kind] = samples.where((random.permutation(count) < max(1, HELD_OUT * count)) == held_out)
    return replace(grid, samples=kept)


def _fit(analysis: Analysis, examples: Sequence[Lookup], site: str, key: Any) -> Record:
    ridges = {kind: RidgeSums() for kind in TOKEN_KINDS}
    by_position, by_row = ({kind: MeansByKey() for kind in TOKEN_KINDS} for _ in range(2))

    def update(batch: list[Grid]) -> None:
        for grid, trace in zip(batch, analysis.runner.read([grid.tokens for grid in batch]), strict=True):
            for kind, samples in grid.samples.items():
                ridges[kind].update(_features(trace, site, samples), torch.from_numpy(samples.targets))
                by_position[kind].update(samples.offsets, samples.targets)
                by_row[kind].update(samples.cells[:, 0], samples.targets)

    def finish() -> dict[str, Any]:
        fitted: dict[str, Any] = {kind: ridges[kind].solve(analysis.settings["penalty"]) for kind in TOKEN_KINDS}
        fitted |= {f"{kind} by position": by_position[kind].solve() for kind in TOKEN_KINDS}
        return fitted | {f"{kind} by row": by_row[kind].solve() for kind in TOKEN_KINDS}

    return analysis.fit(examples, lambda example: _grid(analysis, example, False), update, finish, key=key)


def _on_grid(
    predicted: Float[np.ndarray, "layer sample target"], samples: Samples, shape: tuple[int, int]
) -> Float[np.ndarray, "layer axis row column"]:
    """Each cell's mean predicted indices. A cell with no sample is NaN."""
    indices = predicted[..., :: len(TARGETS)]
    sums, counts = np.zeros((*shape, *indices[:, 0].shape)), np.zeros((*shape, 1, 1))
    np.add.at(sums, tuple(samples.cells.T), indices.transpose(1, 0, 2))
    np.add.at(counts, tuple(samples.cells.T), 1)
    return (sums / np.where(counts, counts, np.nan)).transpose(2, 3, 0, 1)


def _patterns(grid: Float[np.ndarray, "layer axis row column"]) -> Float[np.ndarray, "layer axis pattern"]:
    """The mean step between neighbouring value cells, and from a row's end to the next row's start. Then
    how much larger the error is in the later half of an axis than in the earlier.
    """
    truth = np.indices(grid.shape[2:])
    later = truth >= np.array(grid.shape[2:])[:, None, None] / 2
    error = np.abs(grid - truth)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        # The step out of the key column is left out: the embedding alone tells a key from a value.
        within = np.nanmean(np.diff(grid[..., 1:]), axis=(2, 3))
        across = np.nanmean(grid[:, :, 1:, 0] - grid[:, :, :-1, -1], axis=2) / [1, grid.shape[3] - 1]
        late, early = (np.nanmean(np.where(half, error, np.nan), axis=(2, 3)) for half in (later, ~later))
    return np.stack([within, across, late - early], axis=-1)


def _score(fitted: Record, site: str, grid: Grid, trace: Trace) -> dict[str, Any]:
    """Squared errors, and the sums from which each target's variance follows."""
    record: dict[str, Any] = {"errors": [], "position": [], "row": [], "moments": []}
    for kind, samples in grid.samples.items():
        predicted = predict(torch.from_numpy(fitted[kind]), _features(trace, site, samples))
        record["errors"].append(np.square(predicted - samples.targets).sum(1))
        for name, keys in (("position", samples.offsets), ("row", samples.cells[:, 0])):
            record[name].append(np.square(look_up(fitted[f"{kind} by {name}"], keys) - samples.targets).sum(0))
        record["moments"].append([(samples.targets**power).sum(0) for power in range(3)])
        if kind == "cell" and site == "residual":
            record["grid"] = _on_grid(predicted, samples, grid.shape)
    return record


def _fit_and_score(analysis: Analysis, examples: Sequence[Lookup], site: str) -> tuple[Record, Records]:
    if analysis.settings["penalty"] <= 0:
        raise InputError(f"The ridge penalty must be positive; got {analysis.settings['penalty']}.")
    # Questions about one table have the same table tokens, which would otherwise count twice.
    first = {example.table_id: example for example in reversed(examples)}
    analysis.excluded |= getattr(examples, "excluded", {})
    analysis.excluded |= {e.id: "its table is probed already" for e in examples if first[e.table_id] is not e}
    examples = [example for example in examples if first[example.table_id] is example]
    held_out, training = (
        splits.split(examples, HELD_OUT) if analysis.settings["split"] == "table" else (examples, examples)
    )
    key = [analysis.settings[name] for name in ("penalty", "split", "seed")]
    fitted = _fit(analysis, training, site, key)
    analysis.settings["fitted_on"] = len(training)

    def measure(batch: list[Grid]) -> list[Measured]:
        traces = analysis.runner.read([grid.tokens for grid in batch])
        return [_score(fitted, site, grid, trace) for grid, trace in zip(batch, traces, strict=True)]

    return fitted, analysis.map(held_out, lambda e: _grid(analysis, e, True), measure, key=digest(key, training))


def _r2(records: Records, name: str, **groups: Sequence[int]) -> tuple[xr.DataArray, xr.DataArray]:
    """Each table's R² about the pooled mean, and the weights under which those average to the pooled R²."""
    count, total, squares = np.array([row["moments"] for row in records.rows]).transpose(2, 0, 1, 3)
    mean = total.sum(0) / count.sum(0)
    axes = {"axis": AXES, "target": TARGETS}
    spread = (squares - 2 * mean * total + count * mean**2).reshape(*count.shape[:2], len(AXES), -1)
    weight = records.array(spread, token=TOKEN_KINDS, **axes)
    shape = [len(TOKEN_KINDS), *map(len, groups.values()), len(AXES), len(TARGETS)]
    errors = records.array([row[name].reshape(shape) for row in records.rows], token=TOKEN_KINDS, **groups, **axes)
    return 1 - errors / weight.where(weight > 1e-9), weight


def _grid_array(grid: Float[np.ndarray, "layer axis row column"]) -> xr.DataArray:
    layers, _, height, width = grid.shape
    axes = {"layer": range(layers), "axis": AXES, "row": range(height), "column": range(width)}
    return xr.DataArray(grid, coords={name: list(axis) for name, axis in axes.items()})


def fit_probes(
    model: Model,
    examples: Sequence[Lookup],
    *,
    penalty: float = 1.0,
    split: Literal["table", "token"] = "table",
    seed: int = 0,
) -> Result:
    """Ridge probes for the row and the column, on cell and delimiter tokens, at every layer.

    `r2` is on a held-out fifth of the tables, for the raw `"index"`, for Eq. 8's `"fraction"` and for
    `"shuffled"` labels. `position_r2` sees only a token's position. `row_cap` is the best that Eq. 8's
    row fraction allows without knowing the number of rows. `split="token"` is CL's, and puts each table
    on both sides. The result holds the probes, for `apply_probes`.
    """
    check_choice("split", split, ("table", "token"))
    formats = sorted({example.format for example in examples})
    if len(formats) > 1:
        raise InputError(f"Probes are fitted on one format at a time; got {', '.join(formats)}.")
    analysis = Analysis(model, "probes", penalty=penalty, split=split, seed=seed)
    fitted, records = _fit_and_score(analysis, examples, "residual")
    analysis.settings |= {"format": formats[0], "chat": examples[0].chat}
    layers = range(analysis.adapter.n_layers + 1)
    r2, weight = _r2(records, "errors", layer=layers)
    cap = estimate("row_cap", *(part.sel(axis="row", target="fraction", drop=True) for part in _r2(records, "row")))
    patterns = records.array(
        [_patterns(row["grid"]) for row in records.rows], layer=layers, axis=AXES, pattern=PATTERNS
    )
    stacked = np.stack([fitted[kind] for kind in TOKEN_KINDS])
    coefficients = stacked.reshape(*stacked.shape[:3], len(AXES), len(TARGETS))
    return analysis.result(
        estimate("r2", r2, weight)
        | estimate("position_r2", *_r2(records, "position"))
        | cap
        | estimate("step", patterns)
        | {
            "weight": weight,
            "predicted": _grid_array(max((row["grid"] for row in records.rows), key=np.size)),
            "coefficients": xr.DataArray(coefficients, dims=["token", "layer", "feature", "axis", "target"]),
        }
    )


def apply_probes(model: Model, probes: Result | str | Path, table: Table) -> Result:
    """The row and column that fitted probes read at each cell of a new table: `predicted` is
    (token, layer, axis, row, column). The table is written as the probes' own tables were.
    """
    analysis = Analysis(model, "probe-reading")
    probes = take_result(analysis, probes, "probes")
    if min(table.shape) < 2:
        raise InputError("Probes need a table of at least two rows and two columns.")
    style = {name: probes.settings[name] for name in ("format", "chat")}
    try:
        grid = grid_of(analysis.encoder, Lookup(table.id, table, (0,), table.value_columns[:1], **style))
    except Excluded as reason:
        raise InputError(f"Cannot read this table: {reason}.") from None
    (trace,), grids = analysis.runner.read([grid.tokens]), []
    for kind, samples in grid.samples.items():
        coefficients = torch.from_numpy(probes.data["coefficients"].sel(token=kind).to_numpy()).flatten(2)
        predicted = predict(coefficients, _features(trace, "residual", samples))
        grids.append(_grid_array(_on_grid(predicted, samples, grid.shape)).expand_dims(token=[kind]))
    analysis.settings |= style
    return analysis.result(
        {"predicted": xr.concat(grids, "token"), "example": xr.DataArray([table.id], dims="example")}
    )


def rank_index_heads(
    model: Model,
    examples: Sequence[Lookup],
    axis: Axis,
    *,
    at: Literal["cell", "delimiter"] = "delimiter",
    penalty: float = 1.0,
    seed: int = 0,
) -> Ranking:
    """Rank heads by the held-out `r2` of a probe for the raw index on each head's own output."""
    check_choice("axis", axis, AXES)
    check_choice("at", at, TOKEN_KINDS)
    analysis = Analysis(model, "index", axis=axis, at=at, penalty=penalty, split="table", seed=seed)
    _, records = _fit_and_score(analysis, examples, "z")
    r2, weight = (part.sel(token=at, axis=axis, drop=True) for part in _r2(records, "errors", **analysis.head_axes))
    index, shuffled = ([part.sel(target=name, drop=True) for part in (r2, weight)] for name in ("index", "shuffled"))
    return analysis.ranking(estimate("r2", *index) | estimate("shuffled_r2", *shuffled) | {"weight": index[1]}, by="r2")
