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
from cellmech.hashing import digest
from cellmech.results.intervals import estimate
from cellmech.results.result import Result
from cellmech.tables import traits
from cellmech.tables.formats import Format
from cellmech.tables.table import Table
from cellmech.tasks.axes import AXES
from cellmech.tasks.grid import TARGETS, TOKEN_KINDS, grid_of
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.provenance import recorded_style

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
    examples = listed_lookups(examples)
    formats = list({digest(example.format): example.format for example in examples}.values())
    if len(formats) > 1:
        raise InputError(f"Probes are fitted on one format at a time; got {', '.join(sorted(map(str, formats)))}.")
    if len({(example.demonstration, example.transposed) for example in examples}) > 1:
        raise InputError("Probes are fitted with one demonstration, on tables turned one way; fit each kind apart.")
    traits.require("fit_probes", formats, "delimiters")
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


def _fitted_format(probes: Result, given: Format | None) -> str | Format:
    """Return the format on which probes were fitted. A result stores no function, so the user's own is given again."""
    name, own = probes.settings["format"], probes.provenance.get("task", {}).get("formats")
    if not own and given in (None, name):
        return name
    if own and isinstance(given, Format) and given.digest == own[0]["digest"]:
        return given
    if given is None:
        raise InputError(f"These probes were fitted on your own format {name!r}; give it to apply_probes as format=.")
    raise InputError(f"These probes were fitted on a format {name!r} that writes otherwise; give that, or fit anew.")


def apply_probes(model: Model, probes: Result | str | Path, table: Table, *, format: Format | None = None) -> Result:
    """Give the row and column that fitted probes read at each cell of a new table: `predicted` is (token, layer,
    axis, row, column). The table is written as the probes' own tables were, and is transposed if they were.
    If they had a format of your own, give it again as `format`.
    """
    analysis = Analysis(model, "probe-reading")
    probes = take_result(analysis, probes, "probes")
    if min(table.shape) < 2:
        raise InputError("Probes need a table of at least two rows and two columns.")
    style = {"format": _fitted_format(probes, format), "chat": probes.settings["chat"]}
    lookup = Lookup(table.id, table, (0,), table.value_columns[:1], **style, **recorded_style(probes.provenance))
    if probes.provenance.get("task", {}).get("transposed"):
        lookup = lookup.turned()
    analysis.note_examples([lookup])
    try:
        grid = grid_of(analysis.encoder, lookup)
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
