"""Where an answer came from: what each cell adds to the logits of its tokens, and the cell that this points to."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from einops import einsum
from jaxtyping import Float

from cellmech.analyses.own_table.answer import Cell
from cellmech.analyses.questions.observing import storable
from cellmech.engine.generation import Generation
from cellmech.engine.readouts import checked
from cellmech.engine.trace import Trace
from cellmech.tables.marked import HEADER
from cellmech.tables.table import Table
from cellmech.tasks.forms import same_value
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.scoring import RIGHT_CELL, class_of_cell
from cellmech.tasks.tokens import Encoder, Tokens

# In logits. A cell that adds less than this supplied nothing to speak of.
SMALLEST_SOURCE = 0.25
# To be named against what the answer's text suggests, a cell must add this many times as much as any other.
CLEAR_LEAD = 2.0


def table_axes(table: Table) -> dict[str, range]:
    return {"row": range(HEADER, len(table.rows)), "column": range(len(table.header))}


def by_cell(
    values: Float[np.ndarray, "line position"], table: Table, tokens: Tokens, delimiters: bool = False
) -> Float[np.ndarray, "line row column"]:
    """Sum values over each cell's tokens, and with `delimiters` over those that close it too."""
    cells, member = tokens.cell_membership()
    for index, cell in enumerate(cells):
        if delimiters and ("delimiter", *cell) in tokens.text.spans:
            member[index, tokens.positions(("delimiter", *cell))] = 1
    grid = np.zeros((len(values), len(table.rows) + 1, len(table.header)), dtype=np.float32)
    rows, columns = np.transpose(cells)
    # The cells of a merged block share their tokens, and so share what is measured at them.
    grid[:, rows - HEADER, columns] = values[:, : len(tokens)] @ (member / member.sum(0).clip(min=1)).T
    return grid


def _from_each_position(trace: Trace, writing: Sequence[int], written: Sequence[int]) -> Float[np.ndarray, "step key"]:
    """Return what all heads together carry from each position to the logit of each written token."""
    adapter, rows = trace.adapter, list(writing)
    direction = checked.direction(adapter, trace["residual", adapter.n_layers][rows], written)
    layers = []
    for layer in range(adapter.n_layers):
        weights, value = checked.attention(trace, layer, rows), trace["value", layer].float()
        wanted = checked.writer(adapter, layer, trace["z", layer][rows].float()).reading(direction)
        value = value.repeat_interleave(adapter.n_heads // value.shape[1], dim=1)
        worth = einsum(wanted, value, "step head width, key head width -> head step key")
        layers.append((weights * worth).sum(0))
    return torch.stack(layers).sum(0).cpu().numpy()


def _answer_steps(encoder: Encoder, written: Sequence[int]) -> dict[int, str]:
    """Find the steps that write something of the answer's line, each with the line as far as it has then got."""
    steps = {}
    for step, token in enumerate(written):
        if encoder.decode([token]).strip():
            steps[step] = encoder.decode(written[: step + 1]).strip()
    return steps


def _telling(beginnings: Sequence[str], table: Table) -> list[bool]:
    """Say which tokens count: all but those with which other cells of the table begin too, and the last in any case.

    A `$` or an `SO-` can be drawn from any of those cells, and so does not show which is read.
    """
    texts = {text.strip() for row in (table.header, *table.rows) for text in row}
    shared = [sum(text.startswith(beginning) for text in texts) > 1 for beginning in beginnings[:-1]]
    return [*(not one for one in shared), True]


def measure_contributions(
    encoder: Encoder, table: Table, tokens: Tokens, generation: Generation
) -> dict[str, xr.DataArray]:
    """Measure what each cell adds to each of the answer's tokens, and to the answer as a whole."""
    steps = _answer_steps(encoder, generation.tokens)
    written = [generation.tokens[step] for step in steps]
    carried = _from_each_position(generation.trace, [len(tokens) - 1 + step for step in steps], written)
    each = {"token": range(len(steps))}
    by_token = xr.DataArray(by_cell(carried, table, tokens, delimiters=True), each | table_axes(table))
    counted = xr.DataArray(_telling(list(steps.values()), table), each)
    return {
        "contribution": by_token.sel(token=counted).sum("token"),
        "token_contribution": by_token,
        "token_text": xr.DataArray([storable(encoder.decode([token])) for token in written], each),
        "token_counted": counted,
    }


def cells_holding(table: Table, said: str) -> list[Cell]:
    """Find the cells, the headers and the rows' names that have the value of an answer, in any form."""
    lines = enumerate((table.header, *table.rows), start=HEADER)
    return [(row, column) for row, texts in lines for column, text in enumerate(texts) if same_value(said, text)]


def find_source(contribution: xr.DataArray, expected: Collection[Cell]) -> Cell | None:
    """Name the cell that adds most, if it is among those `expected` from the answer's text, or else leads clearly."""
    largest = contribution.to_series().nlargest(2, keep="all")
    first, second = largest.iloc[0], largest.iloc[-1]
    if first < SMALLEST_SOURCE:
        return None
    # The cells of a merged block tie.
    leaders = [(int(row), int(column)) for row, column in largest.index[largest == first]]
    if agreeing := [cell for cell in leaders if cell in expected]:
        return agreeing[0]
    return leaders[0] if first >= CLEAR_LEAD * second else None


def with_source(
    answer: dict[str, Any], contribution: xr.DataArray, table: Table, lookup: Lookup | None
) -> dict[str, Any]:
    """Add its `source` to what `read_answer` gave. Where several cells hold a wrong answer, that decides its class."""
    expected = [lookup.cell] if lookup and not answer["sources"] else list(answer["sources"])
    if answer["outcome"] not in RIGHT_CELL:
        expected += cells_holding(table, answer["said"])
    source = find_source(contribution, expected)
    if lookup and source and source in answer["sources"]:
        others = [cell for cell in answer["sources"] if cell != source]
        answer = answer | {"outcome": class_of_cell(source, lookup.cell), "sources": [source, *others]}
    return answer | {"source": source}
