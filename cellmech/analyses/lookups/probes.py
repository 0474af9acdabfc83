"""Are row and column indices linearly readable? Ridge probes on cells and delimiters (CL 4, C.3, C.4)."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float

from cellmech.analyses.lookups.probing import features_at, fit_and_score, on_grid, table_r2
from cellmech.analyses.lookups.regression import predict
from cellmech.analyses.mapping import Analysis
from cellmech.analyses.upstream import take_result
from cellmech.engine.backends.adapter import Model
from cellmech.errors import Excluded, InputError, check_choice
from cellmech.results.intervals import estimate
from cellmech.results.result import Result
from cellmech.tables.table import Table
from cellmech.tasks.axes import AXES
from cellmech.tasks.grid import TARGETS, TOKEN_KINDS, grid_of
from cellmech.tasks.lookup import Lookup

PATTERNS = ("within a row", "across rows", "error growth")


def _patterns(grid: Float[np.ndarray, "layer axis row column"]) -> Float[np.ndarray, "layer axis pattern"]:
    """Return the mean step between neighbouring value cells, that from a row's end to the next row's start, and how
    much larger the error is in the later half of an axis than in the earlier.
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
    """Fit ridge probes for the row and the column, on cell and delimiter tokens, at every layer.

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
    fitted, records = fit_and_score(analysis, examples, "residual")
    analysis.describe_result(format=formats[0], chat=examples[0].chat)
    layers = range(analysis.adapter.n_layers + 1)
    r2, weight = table_r2(records, "errors", layer=layers)
    cap = estimate(
        "row_cap", *(part.sel(axis="row", target="fraction", drop=True) for part in table_r2(records, "row"))
    )
    patterns = records.array(
        [_patterns(row["grid"]) for row in records.rows], layer=layers, axis=AXES, pattern=PATTERNS
    )
    stacked = np.stack([fitted[kind] for kind in TOKEN_KINDS])
    coefficients = stacked.reshape(*stacked.shape[:3], len(AXES), len(TARGETS))
    return analysis.result(
        estimate("r2", r2, weight)
        | estimate("position_r2", *table_r2(records, "position"))
        | cap
        | estimate("step", patterns)
        | {
            "weight": weight,
            "predicted": _grid_array(max((row["grid"] for row in records.rows), key=np.size)),
            "coefficients": xr.DataArray(coefficients, dims=["token", "layer", "feature", "axis", "target"]),
        }
    )


def apply_probes(model: Model, probes: Result | str | Path, table: Table) -> Result:
    """Give the row and column that fitted probes read at each cell of a new table: `predicted` is (token, layer,
    axis, row, column). The table is written as the probes' own tables were.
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
        predicted = predict(coefficients, features_at(trace, "residual", samples))
        grids.append(_grid_array(on_grid(predicted, samples, grid.shape)).expand_dims(token=[kind]))
    analysis.describe_result(**style)
    return analysis.result(
        {"predicted": xr.concat(grids, "token"), "example": xr.DataArray([table.id], dims="example")}
    )
