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

from cellmech.analyses.lookups.coordinate_contrasts import (
    PARTS,
    VARIANTS,
    contrast_of,
    contrast_parts,
    score_variants,
)
from cellmech.analyses.lookups.coordinate_keys import ByColumn, MeanKeys, column_means, deal_folds, fit_mean_keys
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
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.splits import Sides, split

# Keys are averaged on this share of the tables, and queries taken from the rest. In one table, a query
# for "color" would match that column's colours by meaning, and pass for geometry.
KEY_SHARE = 0.3
# About what the queries take of a trace that keeps everything.
QUERY_SHARE = 0.25


@dataclass(frozen=True)
class _Questions:
    """This holds a table's question, and then that question with every asked column moved on by 1, by 2 and so on.

    The columns wrap around, so each name in the question comes to stand for each of `columns` once.
    """

    columns: list[int]
    fold: int
    prompts: list[ByColumn]

    def __len__(self) -> int:
        return len(self.prompts[0])


def _prompt(analysis: Analysis, example: Lookup, asked: Iterable[int]) -> ByColumn:
    """Tokenise a lookup, and find where the query for each of the `asked` columns is taken."""
    tokens = analysis.encoder.encode(example.prompt)
    if analysis.settings["query_at"] == "last":
        return ByColumn(example.table_id, tokens, {column: [len(tokens) - 1] for column in asked})
    positions = {column: tokens.positions(("column", column)) for column in asked}
    if not all(positions.values()):
        raise Excluded("a column's name has no token of its own")
    return ByColumn(example.table_id, tokens, positions)


def _questions(analysis: Analysis, example: Lookup, with_keys: list[int], fold: int) -> _Questions:
    columns = [column for column in example.table.value_columns if column in with_keys]
    asked = [column for column in example.columns if column in columns]
    if not asked or len(columns) < 2:
        raise Excluded("the tables that gave keys do not have both the asked column and another of this table's")
    prompts = [_prompt(analysis, example, asked)]
    for step in range(1, len(columns)):
        moved = tuple(columns[(columns.index(column) + step) % len(columns)] for column in asked)
        prompts.append(_prompt(analysis, replace(example, columns=moved), moved))
    return _Questions(columns, fold, prompts)


def _measure_table(analysis: Analysis, questions: _Questions, traces: list[Trace], mean_keys: MeanKeys) -> Measured:
    """Score the queries of the table's own question, and divide the contrast over all its questions into parts."""
    asked = list(questions.prompts[0].positions)
    rotations = [checked.rotation(traces[0], layer) for layer in analysis.layers]
    columns, keys, fold_keys = mean_keys.columns, mean_keys.of_all_tables(), mean_keys.of_fold(questions.fold)
    queries = [column_means(trace, "query", prompt) for trace, prompt in zip(traces, questions.prompts, strict=True)]
    scores = [score_variants(rotations[n], queries[0][n], asked, keys[n], columns) for n in analysis.layers]
    parts = []
    for name in range(len(asked)):
        labels = [list(prompt.positions)[name] for prompt in questions.prompts]
        own_queries = torch.stack([question[:, name] for question in queries], dim=1)
        own_keys = fold_keys[:, [columns.index(label) for label in labels]]
        parts.append([contrast_parts(rotations[n], own_queries[n], own_keys[n], labels) for n in analysis.layers])
    return {
        "scores": np.stack(scores, axis=1),
        "asked": [columns.index(column) for column in asked],
        "parts": rearrange(np.array(parts), "name layer part head -> name part layer head"),
    }


def _measure(analysis: Analysis, batch: list[_Questions], keys: MeanKeys) -> list[Measured]:
    """Run each table once. Its other questions cost only their own tokens, and none after their last query."""
    cleans, runs = analysis.runner.read([questions.prompts[0].tokens for questions in batch]), []
    for questions, clean in zip(batch, cleans, strict=True):
        for prompt in questions.prompts[1:]:
            end = max(map(max, prompt.positions.values())) + 1
            runs.append(Run(prompt.tokens.ids[:end], base=clean, keep=frozenset({"query"})))
    others, measured = iter(analysis.runner.run(runs)), []
    for questions, clean in zip(batch, cleans, strict=True):
        traces = [clean, *islice(others, len(questions.prompts) - 1)]
        measured.append(_measure_table(analysis, questions, traces, keys))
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
    examples = listed_lookups(examples)
    analysis = Analysis(model, "coordinate", query_at=query_at, parts=PARTS)
    require(analysis.adapter, "rotation")
    shown = None if heads is None else take_heads(analysis, heads, top, ())
    for_keys, for_queries = split(examples, KEY_SHARE, salt="keys", rule=analysis.split_rule)
    folds = deal_folds(Sides.of(examples, analysis.split_rule), for_keys, for_queries)
    analysis = analysis.with_settings(keys=digest(for_keys, folds))
    keys = fit_mean_keys(analysis, for_keys, folds)
    columns = keys.columns
    if len(columns) < 2:
        raise NoExamplesError("A diagonal needs tables with at least two value columns; use wider ones.")

    records = analysis.map(
        for_queries,
        lambda example: _questions(analysis, example, columns, folds[example.table_id]),
        lambda batch: _measure(analysis, batch, keys),
        traces=1 + QUERY_SHARE * len(columns),
    )
    variables = _paper_measures(analysis, records, columns)
    variables |= _specific_measures(analysis, records, variables["weight"])
    return analysis.ranking(variables, by=by, sizes=["strength"], shown=shown, key_tables=len(for_keys))
