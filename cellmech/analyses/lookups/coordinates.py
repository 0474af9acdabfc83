"""Which heads match a queried column to that column's cells by geometry? (CL 3.3, 6.3, D.2.3 and Eq. 5)"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np
import torch
import xarray as xr
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.lookups.coordinate_contrasts import (
    PARTS,
    VARIANTS,
    contrast_of,
    contrast_parts,
    score_variants,
)
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.engine.backends.adapter import Model
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.findings import require
from cellmech.engine.trace import Run, Trace
from cellmech.errors import Excluded, NoExamplesError, check_choice
from cellmech.hashing import digest
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Ranking, turned_positive
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.splits import split
from cellmech.tasks.tokens import Tokens

# Keys are averaged on this share of the tables, and queries taken from the rest. In one table, a query
# for "color" would match that column's colours by meaning, and pass for geometry.
KEY_SHARE = 0.3
# About what the queries take of a trace that keeps everything.
QUERY_SHARE = 0.25


@dataclass(frozen=True)
class _Prompt:
    """This holds a prompt, and token positions by column."""

    tokens: Tokens
    positions: dict[int, list[int]]

    def __len__(self) -> int:
        return len(self.tokens)


@dataclass(frozen=True)
class _Questions:
    """This holds a table's question, and then that question with every asked column moved on by 1, by 2 and so on.

    The columns wrap around, so each name in the question comes to stand for each of `columns` once.
    """

    columns: list[int]
    prompts: list[_Prompt]

    def __len__(self) -> int:
        return len(self.prompts[0])


def unrotated(trace: Trace, site: str, layer: int, positions: Sequence[int]) -> Float[Tensor, "token head width"]:
    """Return queries or keys after any norm and before RoPE, with each key head repeated for its query heads."""
    vectors = trace[site, layer][list(positions)].float()
    vectors = checked.rotation(trace, layer)(vectors, positions, undo=True)
    return vectors.repeat_interleave(trace.adapter.n_heads // vectors.shape[1], dim=1)


def _by_column(trace: Trace, site: str, prompt: _Prompt) -> Float[Tensor, "layer column head width"]:
    flat = [position for positions in prompt.positions.values() for position in positions]
    sizes = [len(positions) for positions in prompt.positions.values()]
    vectors = torch.stack([unrotated(trace, site, layer, flat).cpu() for layer in range(trace.adapter.n_layers)])
    return torch.stack([part.mean(1) for part in vectors.split(sizes, dim=1)], dim=1)


def _mean_keys(analysis: Analysis, examples: Sequence[Lookup]) -> tuple[list[int], Tensor]:
    sums: dict[int, Tensor] = {}
    counts: Counter[int] = Counter()

    def prepare(example: Lookup) -> _Prompt:
        tokens, rows = analysis.encoder.encode(example.prompt), range(len(example.table.rows))
        cells = {}
        for column in example.table.value_columns:
            positions = [position for row in rows for position in tokens.positions(("cell", row, column))]
            if positions:
                cells[column] = positions
        if not cells:
            raise Excluded("every cell is empty")
        return _Prompt(tokens, cells)

    def update(batch: list[_Prompt]) -> None:
        for prompt, trace in zip(batch, analysis.runner.read([prompt.tokens for prompt in batch]), strict=True):
            for column, keys in zip(prompt.positions, _by_column(trace, "key", prompt).unbind(1), strict=True):
                sums[column] = sums.get(column, 0) + keys
                counts[column] += 1

    def finish() -> dict[str, object]:
        columns = sorted(sums)
        return {"columns": columns, "keys": torch.stack([sums[column] / counts[column] for column in columns], dim=1)}

    fitted = analysis.fit(examples, prepare, update, finish, key=())
    return fitted["columns"].tolist(), torch.from_numpy(fitted["keys"])


def _prompt(analysis: Analysis, example: Lookup, asked: Iterable[int]) -> _Prompt:
    """Tokenise a lookup, and find where the query for each of the `asked` columns is taken."""
    tokens = analysis.encoder.encode(example.prompt)
    if analysis.settings["query_at"] == "last":
        return _Prompt(tokens, {column: [len(tokens) - 1] for column in asked})
    positions = {column: tokens.positions(("column", column)) for column in asked}
    if not all(positions.values()):
        raise Excluded("a column's name has no token of its own")
    return _Prompt(tokens, positions)


def _questions(analysis: Analysis, example: Lookup, with_keys: list[int]) -> _Questions:
    columns = [column for column in example.table.value_columns if column in with_keys]
    asked = [column for column in example.columns if column in columns]
    if not asked or len(columns) < 2:
        raise Excluded("the tables that gave keys do not have both the asked column and another of this table's")
    prompts = [_prompt(analysis, example, asked)]
    for step in range(1, len(columns)):
        moved = tuple(columns[(columns.index(column) + step) % len(columns)] for column in asked)
        prompts.append(_prompt(analysis, replace(example, columns=moved), moved))
    return _Questions(columns, prompts)


def _measure_table(
    analysis: Analysis, questions: _Questions, traces: list[Trace], columns: list[int], keys: Tensor
) -> Measured:
    """Score the queries of the table's own question, and divide the contrast over all its questions into parts."""
    asked = list(questions.prompts[0].positions)
    rotations = [checked.rotation(traces[0], layer) for layer in analysis.layers]
    queries = [_by_column(trace, "query", prompt) for trace, prompt in zip(traces, questions.prompts, strict=True)]
    scores = [score_variants(rotations[n], queries[0][n], asked, keys[n], columns) for n in analysis.layers]
    parts = []
    for name in range(len(asked)):
        labels = [list(prompt.positions)[name] for prompt in questions.prompts]
        own_queries = torch.stack([question[:, name] for question in queries], dim=1)
        own_keys = keys[:, [columns.index(label) for label in labels]]
        parts.append([contrast_parts(rotations[n], own_queries[n], own_keys[n], labels) for n in analysis.layers])
    return {
        "scores": np.stack(scores, axis=1),
        "asked": [columns.index(column) for column in asked],
        "parts": rearrange(np.array(parts), "name layer part head -> name part layer head"),
    }


def _measure(analysis: Analysis, batch: list[_Questions], columns: list[int], keys: Tensor) -> list[Measured]:
    """Run each table once. Its other questions cost only their own tokens, and none after their last query."""
    cleans, runs = analysis.runner.read([questions.prompts[0].tokens for questions in batch]), []
    for questions, clean in zip(batch, cleans, strict=True):
        for prompt in questions.prompts[1:]:
            end = max(map(max, prompt.positions.values())) + 1
            runs.append(Run(prompt.tokens.ids[:end], base=clean, keep=frozenset({"query"})))
    others, measured = iter(analysis.runner.run(runs)), []
    for questions, clean in zip(batch, cleans, strict=True):
        traces = [clean, *islice(others, len(questions.prompts) - 1)]
        measured.append(_measure_table(analysis, questions, traces, columns, keys))
    return measured


def _paper_measures(analysis: Analysis, records: Records, columns: list[int]) -> dict[str, xr.DataArray]:
    """Give Eq. 5's mean matrix and its contrast, each with both controls, from the questions as they were asked."""
    counts = Counter(index for row in records.rows for index in row["asked"].tolist())
    axes = {"variant": VARIANTS, **analysis.head_axes, "asked_column": columns, "cell_column": columns}
    matrix = np.zeros([len(axis) for axis in axes.values()])
    contrasts, weights = [], []
    for row in records.rows:
        # Every queried column counts equally, as in the contrast of the mean matrix.
        share = np.array([1 / counts[index] for index in row["asked"].tolist()])
        matrix[..., row["asked"], :] += row["scores"] * share[:, None]
        contrasts.append(contrast_of(row["scores"], row["asked"]) @ share / share.sum())
        weights.append(share.sum())
    matrix[..., [index for index in range(len(columns)) if index not in counts], :] = np.nan
    contrast = records.array(contrasts, variant=VARIANTS, **analysis.head_axes)
    weight = records.array(weights)
    variables: dict[str, xr.DataArray] = {}
    for name, variant in zip(("contrast", "unrotated_contrast", "shuffled_contrast"), VARIANTS, strict=True):
        variables |= estimate(name, contrast.sel(variant=variant, drop=True), weight)
    mean = xr.DataArray(matrix.astype(np.float32), coords={name: list(axis) for name, axis in axes.items()})
    return variables | {"weight": weight, "interaction": mean}


def _specific_measures(analysis: Analysis, records: Records, weight: xr.DataArray) -> dict[str, xr.DataArray]:
    """Give the parts of the contrast, averaged over the names in a question, and the `strength` that ranks heads."""
    parts = records.array([row["parts"].mean(0) for row in records.rows], part=PARTS, **analysis.head_axes)
    measures = {name: parts.sel(part=name, drop=True) for name in PARTS}
    specific = measures["specific_contrast"]
    measures["strength"] = turned_positive(specific, weight)
    later = xr.full_like(specific, np.nan)
    for number, row in enumerate(records.rows):
        if len(row["asked"]) > 1:
            later[number] = row["parts"][1:, PARTS.index("specific_contrast")].mean(0)
    if later.notnull().any():
        measures["later_specific_contrast"] = later
    variables: dict[str, xr.DataArray] = {}
    for name, values in measures.items():
        variables |= estimate(name, values, weight)
    return variables


def rank_coordinate_heads(
    model: Model,
    examples: Sequence[Lookup],
    *,
    query_at: Literal["column", "last"] = "column",
    by: Literal["strength", "contrast"] = "strength",
    heads: Heads | None = None,
    top: int | None = None,
) -> Ranking:
    """Rank heads by how far Eq. 5's `interaction` singles out the asked column, in units of attention scores.

    `contrast` is the diagonal less the rest, by which CL ranks. Its controls are `unrotated_contrast` and
    `shuffled_contrast`. `specific_contrast` is the part of it that is lost when the keys' labels are shuffled and
    also when the queries' are, measured by asking each table about all its columns. It is negative where a head
    avoids the asked column, and `strength` is its size. Where several columns are asked,
    `later_specific_contrast` leaves out the first. `rotation_gain` is what rotation adds to the contrast, beyond
    what it draws with no labels at all.

    Queries are taken at the asked column's name, or at the last token. The figure shows the best heads, or `heads`
    that were found elsewhere.
    """
    check_choice("query_at", query_at, ("column", "last"))
    check_choice("by", by, ("strength", "contrast"))
    analysis = Analysis(model, "coordinate", query_at=query_at, parts=PARTS)
    require(analysis.adapter, "rotation")
    shown = None if heads is None else take_heads(analysis, heads, top, ())
    for_keys, for_queries = split(examples, KEY_SHARE, salt="keys", rule=analysis.split_rule)
    analysis = analysis.with_settings(keys=digest(for_keys))
    columns, keys = _mean_keys(analysis, for_keys)
    if len(columns) < 2:
        raise NoExamplesError("A diagonal needs tables with at least two value columns; use wider ones.")

    records = analysis.map(
        for_queries,
        lambda example: _questions(analysis, example, columns),
        lambda batch: _measure(analysis, batch, columns, keys),
        traces=1 + QUERY_SHARE * len(columns),
    )
    variables = _paper_measures(analysis, records, columns)
    variables |= _specific_measures(analysis, records, variables["weight"])
    return analysis.ranking(variables, by=by, sizes=["strength"], shown=shown, key_tables=len(for_keys))
