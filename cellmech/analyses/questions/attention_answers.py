"""Do the most attended cells hold the response, and does attention tell when it is wrong? (CLK 4.3)"""

from collections.abc import Sequence
from dataclasses import replace
from math import comb

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float

from cellmech.analyses.questions.observing import begin, observe, response_measures
from cellmech.arguments import whole_number
from cellmech.engine.backends.adapter import Model
from cellmech.errors import InputError
from cellmech.results.intervals import as_variables, estimate
from cellmech.results.records import Record
from cellmech.results.result import Result
from cellmech.results.statistics import auroc
from cellmech.tables.formats import Format
from cellmech.tables.marked import HEADER
from cellmech.tasks.benchmarks import is_correct
from cellmech.tasks.benchmarks.blocks import block_origins
from cellmech.tasks.listing import listed_questions
from cellmech.tasks.questions import LIMITS, Limits, Posed, Questions, pose

# CLK reads 6 low-entropy layers of 32.
BAND_SHARE = 6 / 32


def lowest_band(entropy: Float[np.ndarray, " layer"]) -> list[int]:
    """Find the run of consecutive layers with the lowest mean entropy."""
    width = max(1, round(BAND_SHARE * len(entropy)))
    start = int(np.convolve(entropy, np.ones(width), "valid").argmin())
    return list(range(start, start + width))


def _as_written(posed: Posed, row: Record) -> Record:
    """Keep only the cells of a record that the prompt writes.

    HTML writes a merged block once, so its tokens are one cell and not one for each place that it covers.
    """
    assert posed.question.table is not None
    origins = block_origins(posed.question.table.merges if posed.format == "html" else ())
    kept = [origins.get((r, c), (r, c)) == (r, c) for r, c in row["cells"].tolist()]
    by_cell = {name: row[name][..., kept] for name in ("cell_attention", "cell_tokens")}
    return {**row, "cells": row["cells"][kept], **by_cell}


def _holding(posed: Posed, row: Record) -> dict[str, Bool[np.ndarray, " cell"]]:
    """Mark which of the record's cells are the right one, and which say what the model said."""
    table, cells = posed.question.table, [(int(r), int(c)) for r, c in row["cells"]]
    assert table is not None
    origins = block_origins(table.merges)
    texts = [table.header[c] if r == HEADER else table.rows[r][c] for r, c in cells]
    items = row["items"].tolist()
    said = replace(posed.question, answers=items, canonical=()) if items else None
    return {
        "answer": np.array([origins.get(cell, cell) == origins.get(posed.cell or cell, posed.cell) for cell in cells]),
        "response": np.array([bool(said and text.strip() and is_correct(said, [text])) for text in texts]),
    }


def hit_and_chance(
    attention: Float[np.ndarray, " cell"], holding: Bool[np.ndarray, " cell"], top: int
) -> tuple[bool, float]:
    """Say whether one of the `top` most attended cells is marked, and how often as many random cells hold one."""
    cells, top = len(attention), min(top, len(attention))
    hit = holding[np.argsort(-attention, kind="stable")[:top]].any()
    return bool(hit), 1 - comb(cells - int(holding.sum()), top) / comb(cells, top)


def _share(amounts: Float[np.ndarray, "... cell"], holding: Bool[np.ndarray, " cell"]) -> np.ndarray:
    return amounts[..., holding].sum(-1) / np.maximum(amounts.sum(-1), np.finfo(np.float32).tiny)


def match_attention(
    model: Model,
    questions: Questions,
    *,
    layers: Sequence[int] | None = None,
    cells: int = 20,
    format: str | Format = "markdown",
    limits: Limits = LIMITS,
) -> Result:
    """Set the most attended cells against the answer, on questions whose answer is one cell. For the top cell and the
    top `cells` of `layers` (by default the band of lowest entropy), the result has `response_hit`, `answer_hit`,
    `accuracy_given_hit`, `accuracy_given_miss` and `miss_among_errors`, with chance beside them.

    `focus` is the right cell's share of the attention on cells, by layer. `auroc` is how well a low value
    of each signal picks out wrong answers; only "right cell" needs the gold answer.
    """
    cells = whole_number("cells", cells)
    if layers is not None:
        layers = [whole_number("A layer", layer) for layer in layers]
    if cells < 1 or (layers is not None and not len(layers)):
        raise InputError("Give at least one top cell and at least one layer.")
    questions = listed_questions(questions)
    analysis = begin(model, "attention-answers", cells=cells, format=format, limits=limits)
    for layer in layers or ():
        analysis.adapter.check_layer(layer)
    posed = [pose(question, format, limits=limits) for question in questions]
    analysis.excluded |= {p.question.id: "its answer is not one cell" for p in posed if p.cell is None}
    (records,) = observe(analysis, [one for one in posed if one.cell is not None], reads="attention")
    by_id = {one.question.id: one for one in posed}
    rows = [_as_written(by_id[name], row) for name, row in zip(records.ids, records.rows, strict=True)]
    entropy = records.stack("entropy", layer=analysis.layers)
    band = list(layers or lowest_band(entropy.mean("example").to_numpy()))
    analysis.describe_result(layers=band)
    holding = [_holding(by_id[name], row) for name, row in zip(records.ids, rows, strict=True)]
    attention, tops = [row["cell_attention"][band].mean(0) for row in rows], sorted({1, cells})

    variables: dict[str, xr.DataArray] = {}
    for what in ("response", "answer"):
        found = np.array(
            [[hit_and_chance(a, h[what], k) for k in tops] for a, h in zip(attention, holding, strict=True)]
        )
        variables |= estimate(f"{what}_hit", records.array(found[..., 0], top=tops))
        variables |= estimate(f"{what}_chance", records.array(found[..., 1], top=tops))
    outcome, hit = records.stack("outcome"), variables["answer_hit_by_example"]
    right = outcome == "right"
    variables |= (
        estimate("accuracy_given_hit", right.where(hit == 1))
        | estimate("accuracy_given_miss", right.where(hit == 0))
        | estimate("miss_among_errors", (1 - hit).where(~right))
        | estimate("miss_chance", (1 - variables["answer_chance_by_example"]).where(~right))
    )

    def shares(name: str, what: str, **coords: Sequence[int]) -> xr.DataArray:
        values = [_share(row[name], held[what]) for row, held in zip(rows, holding, strict=True)]
        return records.array(values, **coords)

    def lift(what: str) -> xr.DataArray:
        """Divide attention by what the cells' length would earn.

        A raw share falls with the table's size, as accuracy does, so even attention would seem to detect errors.
        Missing where no cell holds the text.
        """
        even = shares("cell_tokens", what)
        return shares("cell_attention", what, layer=analysis.layers) / even.where(even > 0)

    focus = shares("cell_attention", "answer", layer=analysis.layers)
    signals = {
        "right cell": lift("answer"),
        "response's cell": lift("response"),
        "concentration": records.array([np.log(row["table_tokens"]) for row in rows]) - entropy,
    }
    areas = {name: auroc(-signal.sel(layer=band).mean("layer"), ~right) for name, signal in signals.items()}
    return analysis.result(
        variables
        | estimate("focus", focus)
        | estimate("focus_chance", shares("cell_tokens", "answer"))
        | as_variables("auroc", "signal", areas)
        | response_measures(outcome)
    )
