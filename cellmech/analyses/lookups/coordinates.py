"""Which heads match a queried column to that column's cells by geometry? (CL 3.3, 6.3 and Eq. 5)"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import xarray as xr
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.trace import Trace
from cellmech.errors import Excluded, NoExamplesError, NotApplicableError, check_choice
from cellmech.hashing import digest
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Ranking
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.splits import split
from cellmech.tasks.tokens import Tokens

# Keys are averaged on this share of the tables, and queries taken from the rest. In one table, a query
# for "color" would match that column's colours by meaning, and pass for geometry.
KEY_SHARE = 0.3
VARIANTS = ("rotated", "unrotated", "shuffled")


@dataclass(frozen=True)
class _Prepared:
    """This holds a prompt, and token positions by column."""

    tokens: Tokens
    positions: dict[int, list[int]]

    def __len__(self) -> int:
        return len(self.tokens)


def unrotated(trace: Trace, site: str, layer: int, positions: Sequence[int]) -> Float[Tensor, "token head width"]:
    """Return queries or keys after any norm and before RoPE, with each key head repeated for its query heads."""
    vectors = trace[site, layer][list(positions)].float()
    vectors = trace.adapter.rotate(vectors, torch.tensor(positions), undo=True)
    return vectors.repeat_interleave(trace.adapter.n_heads // vectors.shape[1], dim=1)


def interaction(
    adapter: Adapter,
    queries: Float[Tensor, "query head width"],
    query_positions: Sequence[int],
    keys: Float[Tensor, "key head width"],
    key_positions: Sequence[int],
) -> Float[Tensor, "head query key"]:
    """Compute Eq. 5: the dot products, once both sides are rotated to the given positions."""
    queries, keys = (
        adapter.rotate(queries, torch.tensor(query_positions)),
        adapter.rotate(keys, torch.tensor(key_positions)),
    )
    return einsum(queries, keys, "query head width, key head width -> head query key")


def _by_column(trace: Trace, site: str, prepared: _Prepared) -> Float[Tensor, "layer column head width"]:
    flat = [position for positions in prepared.positions.values() for position in positions]
    sizes = [len(positions) for positions in prepared.positions.values()]
    vectors = torch.stack([unrotated(trace, site, layer, flat).cpu() for layer in range(trace.adapter.n_layers)])
    return torch.stack([part.mean(1) for part in vectors.split(sizes, dim=1)], dim=1)


def _mean_keys(analysis: Analysis, examples: Sequence[Lookup]) -> tuple[list[int], Tensor]:
    sums: dict[int, Tensor] = {}
    counts: Counter[int] = Counter()

    def prepare(example: Lookup) -> _Prepared:
        tokens, rows = analysis.encoder.encode(example.prompt), range(len(example.table.rows))
        cells = {}
        for column in example.table.value_columns:
            positions = [position for row in rows for position in tokens.positions(("cell", row, column))]
            if positions:
                cells[column] = positions
        if not cells:
            raise Excluded("every cell is empty")
        return _Prepared(tokens, cells)

    def update(batch: list[_Prepared]) -> None:
        for prepared, trace in zip(batch, analysis.runner.read([p.tokens for p in batch]), strict=True):
            for column, keys in zip(prepared.positions, _by_column(trace, "key", prepared).unbind(1), strict=True):
                sums[column] = sums.get(column, 0) + keys
                counts[column] += 1

    def finish() -> dict[str, object]:
        return {
            "columns": sorted(sums),
            "keys": torch.stack([sums[c] / counts[c] for c in sorted(sums)], dim=1),
        }

    fitted = analysis.fit(examples, prepare, update, finish, key=())
    return fitted["columns"].tolist(), torch.from_numpy(fitted["keys"])


def _variants(
    adapter: Adapter, layer: int, queries: Tensor, asked: list[int], keys: Tensor, columns: list[int]
) -> Float[Tensor, "variant head asked column"]:
    queries, keys = queries.to(adapter.device), keys.to(adapter.device)
    rotated = interaction(adapter, queries, asked, keys, columns)
    still = interaction(adapter, queries, [0] * len(asked), keys, [0] * len(columns))
    # The score is linear in the key, so the mean key gives the exact average over every shuffle of labels.
    shuffled = interaction(adapter, queries, asked, keys.mean(0).expand_as(keys), columns)
    return torch.stack([rotated, still, shuffled]).cpu() * adapter.score_scale(layer)


def _summarise(analysis: Analysis, records: Records, columns: list[int]) -> dict[str, xr.DataArray]:
    counts = Counter(index for row in records.rows for index in row["asked"].tolist())
    matrix = np.zeros((len(VARIANTS), analysis.adapter.n_layers, analysis.adapter.n_heads, len(columns), len(columns)))
    contrasts, weights = [], []
    for row in records.rows:
        scores, asked = row["scores"], row["asked"]
        # Every queried column counts equally, as in the contrast of the mean matrix.
        share = np.array([1 / counts[index] for index in asked.tolist()])
        matrix[..., asked, :] += scores * share[:, None]
        diagonal = scores[..., np.arange(len(asked)), asked]
        contrasts.append((diagonal - (scores.sum(-1) - diagonal) / (len(columns) - 1)) @ share / share.sum())
        weights.append(share.sum())
    matrix[..., [index for index in range(len(columns)) if index not in counts], :] = np.nan
    contrast = records.array(contrasts, variant=VARIANTS, **analysis.head_axes)
    weight = records.array(weights)
    variables: dict[str, xr.DataArray] = {}
    for name, variant in zip(("contrast", "unrotated_contrast", "shuffled_contrast"), VARIANTS, strict=True):
        variables |= estimate(name, contrast.sel(variant=variant, drop=True), weight)
    axes = {"variant": VARIANTS, **analysis.head_axes, "asked_column": columns, "cell_column": columns}
    mean = xr.DataArray(matrix.astype(np.float32), coords={name: list(axis) for name, axis in axes.items()})
    return variables | {"weight": weight, "interaction": mean}


def rank_coordinate_heads(
    model: Model,
    examples: Sequence[Lookup],
    *,
    query_at: Literal["column", "last"] = "column",
    heads: Heads | None = None,
    top: int | None = None,
) -> Ranking:
    """Rank heads by the diagonal `contrast` of Eq. 5's `interaction`, in units of attention scores.

    The controls are `unrotated_contrast` and `shuffled_contrast`. Queries are taken at the asked column's
    name, or at the last token. The figure shows the best heads, or `heads` that were found elsewhere.
    """
    check_choice("query_at", query_at, ("column", "last"))
    analysis = Analysis(model, "coordinate", query_at=query_at)
    adapter = analysis.adapter
    if not adapter.has_rope:
        raise NotApplicableError("This model does not use one RoPE in every layer, so Eq. 5 does not apply.")
    shown = None if heads is None else take_heads(analysis, heads, top, ())
    for_keys, for_queries = split(examples, KEY_SHARE, salt="keys", rule=analysis.split_rule)
    analysis = analysis.with_settings(keys=digest(for_keys))
    columns, keys = _mean_keys(analysis, for_keys)
    if len(columns) < 2:
        raise NoExamplesError("A diagonal needs tables with at least two value columns; use wider ones.")

    def prepare(example: Lookup) -> _Prepared:
        tokens, asked = analysis.encoder.encode(example.prompt), [c for c in example.columns if c in columns]
        at = {c: tokens.positions(("column", c)) if query_at == "column" else [len(tokens) - 1] for c in asked}
        if not at or not all(at.values()):
            raise Excluded("no table that gave keys has the asked column")
        return _Prepared(tokens, at)

    def measure_one(prepared: _Prepared, trace: Trace) -> Measured:
        asked, queries = list(prepared.positions), _by_column(trace, "query", prepared)
        scores = [_variants(adapter, layer, queries[layer], asked, keys[layer], columns) for layer in analysis.layers]
        return {"scores": torch.stack(scores, dim=1), "asked": [columns.index(column) for column in asked]}

    def measure(batch: list[_Prepared]) -> list[Measured]:
        return list(map(measure_one, batch, analysis.runner.read([prepared.tokens for prepared in batch])))

    records = analysis.map(for_queries, prepare, measure)
    return analysis.ranking(
        _summarise(analysis, records, columns), by="contrast", shown=shown, key_tables=len(for_keys)
    )
