"""The mean key of each column, against which Eq. 5 scores queries.

A mean over a few tables keeps some of their content. A head whose query holds the column's index then shows the same
chance diagonal in every table that is scored against that mean, so the choosing tables would vouch for it on the
testing ones. The two sides therefore share no keys, and each deals its keys into several folds, whose disagreement
widens the interval.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.mapping import Analysis
from cellmech.engine.readouts import checked
from cellmech.engine.trace import Trace
from cellmech.errors import Excluded
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.splits import Sides
from cellmech.tasks.tokens import Tokens

FOLDS_ON_A_SIDE = 5


@dataclass(frozen=True)
class ByColumn:
    """This holds a table's prompt, and token positions by column."""

    table: str
    tokens: Tokens
    positions: dict[int, list[int]]

    def __len__(self) -> int:
        return len(self.tokens)


def unrotated(trace: Trace, site: str, layer: int, positions: Sequence[int]) -> Float[Tensor, "token head width"]:
    """Return queries or keys after any norm and before RoPE, with each key head repeated for its query heads."""
    vectors = trace[site, layer][list(positions)].float()
    vectors = checked.rotation(trace, layer)(vectors, positions, undo=True)
    return vectors.repeat_interleave(trace.adapter.n_heads // vectors.shape[1], dim=1)


def column_means(trace: Trace, site: str, prompt: ByColumn) -> Float[Tensor, "layer column head width"]:
    """Average the unrotated queries or keys over each column's positions."""
    flat = [position for positions in prompt.positions.values() for position in positions]
    sizes = [len(positions) for positions in prompt.positions.values()]
    vectors = torch.stack([unrotated(trace, site, layer, flat).cpu() for layer in range(trace.adapter.n_layers)])
    return torch.stack([part.mean(1) for part in vectors.split(sizes, dim=1)], dim=1)


def _tables_among(side: Sequence[str], examples: Iterable[Lookup]) -> list[str]:
    tables = {example.table_id for example in examples}
    return [table for table in side if table in tables]


def deal_folds(sides: Sides, for_keys: Sequence[Lookup], for_queries: Sequence[Lookup]) -> dict[str, int]:
    """Give each table a fold: the one to which it adds keys, or against which its queries are scored."""
    folds: dict[str, int] = {}
    for first, side in ((0, sides.choosing), (FOLDS_ON_A_SIDE, sides.testing)):
        giving, asking = _tables_among(side, for_keys), _tables_among(side, for_queries)
        count = min(max(len(giving), 1), FOLDS_ON_A_SIDE)
        for tables in (giving, asking):
            folds |= {table: first + number % count for number, table in enumerate(tables)}
    return folds


@dataclass(frozen=True)
class MeanKeys:
    """This holds the sum of each fold's keys in each of `columns`, and the number of prompts in that sum."""

    columns: list[int]
    sums: Float[Tensor, "fold column layer head width"]
    counts: Float[Tensor, "fold column"]

    def _mean(self, folds: slice) -> Float[Tensor, "layer column head width"]:
        return (self.sums[folds].sum(0) / self.counts[folds].sum(0)[:, None, None, None]).transpose(0, 1)

    def of_all_tables(self) -> Float[Tensor, "layer column head width"]:
        return self._mean(slice(None))

    def of_fold(self, fold: int) -> Float[Tensor, "layer column head width"]:
        """Return a fold's mean keys. A column that it lacks is taken from its side, or failing that from all tables."""
        first, keys = fold - fold % FOLDS_ON_A_SIDE, self._mean(slice(fold, fold + 1))
        for wider in (slice(first, first + FOLDS_ON_A_SIDE), slice(None)):
            if keys.isnan().any():
                keys = torch.where(keys.isnan(), self._mean(wider), keys)
        return keys


def _cells_by_column(analysis: Analysis, example: Lookup) -> ByColumn:
    tokens, rows = analysis.encoder.encode(example.prompt), range(len(example.table.rows))
    cells = {}
    for column in example.table.value_columns:
        positions = [position for row in rows for position in tokens.positions(("cell", row, column))]
        if positions:
            cells[column] = positions
    if not cells:
        raise Excluded("every cell is empty")
    return ByColumn(example.table_id, tokens, cells)


def fit_mean_keys(analysis: Analysis, examples: Sequence[Lookup], folds: dict[str, int]) -> MeanKeys:
    """Sum the keys of the examples' cells, by fold and by column."""
    sums: dict[tuple[int, int], Any] = defaultdict(float)
    counts: Counter[tuple[int, int]] = Counter()

    def update(batch: list[ByColumn]) -> None:
        for prompt, trace in zip(batch, analysis.runner.read([prompt.tokens for prompt in batch]), strict=True):
            for column, keys in zip(prompt.positions, column_means(trace, "key", prompt).unbind(1), strict=True):
                sums[folds[prompt.table], column] += keys
                counts[folds[prompt.table], column] += 1

    def finish() -> dict[str, Any]:
        columns = sorted({column for _, column in sums})
        counted = np.zeros((2 * FOLDS_ON_A_SIDE, len(columns)), np.float32)
        summed = torch.zeros(*counted.shape, *next(iter(sums.values())).shape)
        for (fold, column), keys in sums.items():
            summed[fold, columns.index(column)], counted[fold, columns.index(column)] = keys, counts[fold, column]
        return {"columns": columns, "sums": summed, "counts": counted}

    key = {"folds": [folds[example.table_id] for example in examples]}
    fitted = analysis.fit(examples, lambda example: _cells_by_column(analysis, example), update, finish, key=key)
    return MeanKeys(fitted["columns"].tolist(), torch.from_numpy(fitted["sums"]), torch.from_numpy(fitted["counts"]))
