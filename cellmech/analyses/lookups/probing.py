"""What probes and index heads share: fitting ridge probes on some tables, and scoring them on the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.lookups.regression import MeansByKey, RidgeSums, look_up, predict
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.engine.trace import Trace
from cellmech.errors import InputError
from cellmech.hashing import digest
from cellmech.results.records import Record, Records
from cellmech.tables import traits
from cellmech.tasks import splits
from cellmech.tasks.axes import AXES
from cellmech.tasks.grid import LINE_BREAK, TARGETS, TOKEN_KINDS, Grid, Samples, grid_of, seeded
from cellmech.tasks.lookup import Lookup

HELD_OUT = 0.2
# The kinds of token at which each site is probed. One pass serves them all.
KINDS_AT = {"residual": TOKEN_KINDS, "z": (*TOKEN_KINDS, LINE_BREAK)}


def kinds_at(site: str, examples: Sequence[Lookup]) -> tuple[str, ...]:
    """Name the kinds of token at which a site is probed in these examples. A format may give rows no lines."""
    on_lines = all(traits.has(example.format, "lines") for example in examples)
    return KINDS_AT[site] if on_lines else TOKEN_KINDS


def features_at(trace: Trace, site: str, samples: Samples) -> Float[Tensor, "group sample feature"]:
    """Gather the activations at the samples. A group is a layer of the residual stream, or one head's output."""
    at, n_layers = samples.positions.tolist(), trace.adapter.n_layers
    if site == "residual":
        return torch.stack([trace[site, layer][at] for layer in range(n_layers + 1)])
    by_layer = torch.stack([trace[site, layer][at] for layer in range(n_layers)])
    return by_layer.transpose(1, 2).flatten(0, 1)


def _grid(analysis: Analysis, example: Lookup, kinds: Sequence[str], held_out: bool) -> Grid:
    grid = grid_of(analysis.encoder, example, analysis.settings["seed"], kinds)
    if analysis.settings["split"] == "table":
        return grid
    random, kept = seeded("tokens", analysis.settings["seed"], example.table_id), {}
    for kind, samples in grid.samples.items():
        count = len(samples.positions)
        kept[kind] = samples.where((random.permutation(count) < max(1, HELD_OUT * count)) == held_out)
    return replace(grid, samples=kept)


def _fit(analysis: Analysis, examples: Sequence[Lookup], site: str, kinds: Sequence[str], key: Any) -> Record:
    ridges = {kind: RidgeSums() for kind in kinds}
    by_position, by_row = ({kind: MeansByKey() for kind in kinds} for _ in range(2))

    def update(batch: list[Grid]) -> None:
        for grid, trace in zip(batch, analysis.runner.read([grid.tokens for grid in batch]), strict=True):
            for kind, samples in grid.samples.items():
                ridges[kind].update(features_at(trace, site, samples), torch.from_numpy(samples.targets))
                by_position[kind].update(samples.offsets, samples.targets)
                by_row[kind].update(samples.cells[:, 0], samples.targets)

    def finish() -> dict[str, Any]:
        fitted: dict[str, Any] = {kind: ridges[kind].solve(analysis.settings["penalty"]) for kind in kinds}
        fitted |= {f"{kind} by position": by_position[kind].solve() for kind in kinds}
        return fitted | {f"{kind} by row": by_row[kind].solve() for kind in kinds}

    return analysis.fit(examples, lambda example: _grid(analysis, example, kinds, False), update, finish, key=key)


def on_grid(
    predicted: Float[np.ndarray, "layer sample target"], samples: Samples, shape: tuple[int, int]
) -> Float[np.ndarray, "layer axis row column"]:
    """Return each cell's mean predicted indices. A cell with no sample is NaN."""
    indices = predicted[..., :: len(TARGETS)]
    sums, counts = np.zeros((*shape, *indices[:, 0].shape)), np.zeros((*shape, 1, 1))
    np.add.at(sums, tuple(samples.cells.T), indices.transpose(1, 0, 2))
    np.add.at(counts, tuple(samples.cells.T), 1)
    return (sums / np.where(counts, counts, np.nan)).transpose(2, 3, 0, 1)


def _score(fitted: Record, site: str, grid: Grid, trace: Trace) -> dict[str, Any]:
    """Record the squared errors, and the sums from which each target's variance follows."""
    record: dict[str, Any] = {"errors": [], "position": [], "row": [], "moments": []}
    for kind, samples in grid.samples.items():
        predicted = predict(torch.from_numpy(fitted[kind]), features_at(trace, site, samples))
        record["errors"].append(np.square(predicted - samples.targets).sum(1))
        for name, keys in (("position", samples.offsets), ("row", samples.cells[:, 0])):
            record[name].append(np.square(look_up(fitted[f"{kind} by {name}"], keys) - samples.targets).sum(0))
        record["moments"].append([(samples.targets**power).sum(0) for power in range(3)])
        if kind == "cell" and site == "residual":
            record["grid"] = on_grid(predicted, samples, grid.shape)
    return record


def fit_and_score(analysis: Analysis, examples: Sequence[Lookup], site: str) -> tuple[Record, Records]:
    if analysis.settings["penalty"] <= 0:
        raise InputError(f"The ridge penalty must be positive; got {analysis.settings['penalty']}.")
    kinds = kinds_at(site, examples)
    # Questions about one table have the same table tokens, which would otherwise count twice.
    first = {example.table_id: example for example in reversed(examples)}
    analysis.excluded |= getattr(examples, "excluded", {})
    analysis.excluded |= {e.id: "its table is probed already" for e in examples if first[e.table_id] is not e}
    examples = [example for example in examples if first[example.table_id] is example]
    held_out, training = examples, examples
    if analysis.settings["split"] == "table":
        held_out, training = splits.split(examples, HELD_OUT, rule=analysis.split_rule)
    key = [analysis.settings[name] for name in ("penalty", "split", "seed")]
    if site == "z":
        # Stored records that lack the line breaks have the key without this.
        key.append(kinds)
    fitted = _fit(analysis, training, site, kinds, key)
    analysis.describe_result(fitted_on=len(training))

    def measure(batch: list[Grid]) -> list[Measured]:
        traces = analysis.runner.read([grid.tokens for grid in batch])
        return [_score(fitted, site, grid, trace) for grid, trace in zip(batch, traces, strict=True)]

    return fitted, analysis.map(held_out, lambda e: _grid(analysis, e, kinds, True), measure, key=digest(key, training))


def table_r2(
    records: Records, name: str, kinds: Sequence[str] = TOKEN_KINDS, **groups: Sequence[int]
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return each table's R² about the pooled mean, and the weights under which those average to the pooled R²."""
    count, total, squares = np.array([row["moments"] for row in records.rows]).transpose(2, 0, 1, 3)
    mean = total.sum(0) / count.sum(0)
    axes = {"axis": AXES, "target": TARGETS}
    spread = (squares - 2 * mean * total + count * mean**2).reshape(*count.shape[:2], len(AXES), -1)
    weight = records.array(spread, token=kinds, **axes)
    shape = [len(kinds), *map(len, groups.values()), len(AXES), len(TARGETS)]
    errors = records.array([row[name].reshape(shape) for row in records.rows], token=kinds, **groups, **axes)
    return 1 - errors / weight.where(weight > 1e-9), weight
