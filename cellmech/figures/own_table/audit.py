"""An audit's page, and its chart."""

from pathlib import PurePath
from typing import Any, NamedTuple

import plotly.graph_objects as go

from cellmech.figures.bidi import cells_in_order
from cellmech.figures.charts import View, bars, counted, in_percent
from cellmech.figures.own_table import audit_words as words
from cellmech.figures.own_table.answer import named, verdict
from cellmech.figures.own_table.audit_commands import can_explain, explain_parts, remedy, table_command
from cellmech.figures.own_table.audit_summary import answers, layout_rows, not_exact, score
from cellmech.figures.pages import render_page
from cellmech.results.audit_outcomes import ROW_OR_COLUMN, SEVERAL_LINES, UNCLEAR, UNSCORED
from cellmech.results.result import Result
from cellmech.tables.marked import HEADER
from cellmech.tasks.scoring import RIGHT_CELL


class _Look(NamedTuple):
    """Each kind of outcome has a sign as well as a colour."""

    sign: str
    colour: str
    label: str


_LOOKS = {
    "right": _Look("✓", "#eaf4fb", "right"),
    "form": _Look("≈", "#bfdff2", "right, in another form"),
    "row": _Look("↕\ufe0e", "#f7b98c", "from another row"),
    "column": _Look("↔\ufe0e", "#e9b6d3", "from another column"),
    "either": _Look("?", "#d5c3ee", "from another row or column"),
    "wrong": _Look("✗", "#f2a09a", "wrong in another way"),
    "unclear": _Look("…", "#fbeaa5", "too much or too little said"),
    "unasked": _Look("·", "#f3f3f3", "not asked"),
}
_KINDS = {
    **dict.fromkeys(RIGHT_CELL, "form"),
    **dict.fromkeys(UNCLEAR, "unclear"),
    **dict.fromkeys(UNSCORED, "unasked"),
    "exact": "right",
    "wrong row": "row",
    "wrong column": "column",
    ROW_OR_COLUMN: "either",
}


def _story(result: Result, cell: Any) -> str:
    """Says what was answered for a cell, and where that stands."""
    if cell.outcome == SEVERAL_LINES:
        return "Not asked: in this layout the cell has several lines, and an answer ends with its first."
    if cell.outcome in UNSCORED:
        return "Not asked: it is outside the sample."
    story = f"{verdict(cell.outcome)}: the model answered {named(cell.response) if cell.response else 'nothing'}"
    if cell.sources:
        row = words.sheet_text(result, int(cell.source_row), result.provenance["key"])
        column = words.sheet_text(result, HEADER, int(cell.source_column))
        story += f", which stands in row {named(row)}, column {named(column)}"
    if cell.sources > 1:
        story += f", and in {counted(cell.sources - 1, 'other cell')}"
    if cell.outcome == "exact":
        return f"{story}."
    content = f"holds {named(cell.expected)}" if cell.expected.strip() else "is empty"
    return f"{story}. The asked cell {content}."


def _script_data(result: Result, layouts: list[str]) -> dict[str, Any]:
    """Describes the cells of each layout by their place. The parts of commands repeat, so each is listed once."""
    parts: dict[str, int] = {}
    described: dict[str, dict[str, Any]] = {layout: {} for layout in layouts}
    for layout in layouts:
        for cell in answers(result, layout):
            entry: dict[str, Any] = {"kind": _KINDS.get(cell.outcome, "wrong"), "story": _story(result, cell)}
            if cell.sources:
                entry["source"] = [int(cell.source_row), int(cell.source_column)]
            entry["fault"] = entry["kind"] not in ("right", "unasked")
            if entry["fault"] and not can_explain(result, layout):
                entry["story"] += " The sheet is too long for cellmech explain. To see why, audit a part of it."
            elif entry["fault"]:
                command = explain_parts(result, layout, cell.row, cell.column)
                entry["command"] = [parts.setdefault(part, len(parts)) for part in command]
            described[layout][f"{cell.row_index},{cell.column_index}"] = entry
    labels = {kind: look.label for kind, look in _LOOKS.items()}
    return {"layouts": described, "parts": list(parts), "reasons": result.excluded, "labels": labels}


def audit_page(result: Result) -> str:
    """Draws the whole sheet by outcome, under the findings and the advice."""
    layouts, file = layout_rows(result), result.provenance["source"]["file"]
    asked = [row["layout"] for row in layouts if row["asked"]]
    return render_page(
        "audit.html",
        notes=result.provenance,
        name=PurePath(file).name if file else "this sheet",
        headline=words.headline(result),
        advice=words.advice(result),
        remedy=remedy(result),
        table_command=table_command(result),
        findings=words.findings(result),
        caveats=words.caveats(result),
        left_out=words.left_out(result),
        layouts=layouts,
        rows=list(enumerate(result.data["text"].to_numpy().tolist(), start=HEADER)),
        data=_script_data(result, asked),
        not_exact=not_exact(result),
        prompt=cells_in_order(result.provenance["prompt"]),
        looks=_LOOKS,
        how=words.HOW,
        score=score,
        verdict=verdict,
    )


def _audit_figures(result: Result) -> dict[str, go.Figure]:
    return {"layouts": in_percent(bars({"accuracy": result.data}, "accuracy", "Exact answers by layout", "cells"))}


VIEWS = {
    "audit": View(
        _audit_figures,
        "Whiskers give 95% intervals over the sheet's rows. The highest bar is partly luck, so follow the advice.",
        lambda result: f"{words.headline(result)} {words.advice(result)}",
    )
}
