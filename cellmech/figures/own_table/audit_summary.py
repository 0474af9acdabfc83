"""An audit for a terminal, and for a program."""

from collections.abc import Iterator
from math import isnan
from typing import Any

import pandas as pd

from cellmech.figures.own_table import audit_words as words
from cellmech.figures.own_table.audit_commands import can_explain, explain_parts, remedy
from cellmech.results.audit_outcomes import UNSCORED
from cellmech.results.intervals import stored_interval
from cellmech.results.result import Result


def layout_rows(result: Result) -> list[dict[str, Any]]:
    """Describes each layout, the user's own first. What was not measured is None."""
    rows = []
    for layout in map(str, result.data["layout"].to_numpy()):
        data = result.data.sel(layout=layout)
        bounded = [None if isnan(part) else part for part in stored_interval(data, "accuracy")]
        row = {"layout": layout, "too_long": words.is_too_long(result, layout), "tokens": int(data["tokens"])}
        rows.append(row | dict(zip(("accuracy", "low", "high"), bounded, strict=True)) | words.tally(data["outcome"]))
    return rows


def score(row: dict[str, Any]) -> str:
    """Writes a layout's accuracy with its interval, or why it has none."""
    if row["accuracy"] is None:
        return "too long" if row["too_long"] else "not asked"
    if row["low"] is None:
        return f"{words.points(row['accuracy'])}%"
    return f"{words.points(row['accuracy'])}% ({words.points(row['low'])} to {words.points(row['high'])})"


def answers(result: Result, layout: str) -> Iterator[Any]:
    """Yields a named tuple for each cell in one layout, with the result's variables and coordinates as its fields."""
    names = ["outcome", "response", "expected", "source_row", "source_column", "sources"]
    yield from result.data[names].sel(layout=layout).to_dataframe(["row", "column"]).reset_index().itertuples()


def not_exact(result: Result) -> list[dict[str, str | None]]:
    """Lists the answers in the user's own layout that were not exact."""
    own, listed = result.settings["format"], []
    for cell in answers(result, own):
        if cell.outcome not in ("exact", *UNSCORED):
            fields = {name: getattr(cell, name) for name in ("row", "column", "expected", "response", "outcome")}
            command = " ".join(explain_parts(result, own, cell.row, cell.column)) if can_explain(result, own) else None
            listed.append(fields | {"explain": command})
    return listed


def audit_text(result: Result) -> str:
    """Writes the findings, each layout's accuracy, and the advice."""
    rows = [(row["layout"], score(row), f"{row['tokens']:,}") for row in layout_rows(result)]
    layouts = pd.DataFrame(rows, columns=["layout", "exact (95% interval)", "tokens"]).to_string(index=False)
    found = [words.headline(result), *words.findings(result), *words.caveats(result)]
    advice = words.advice(result)
    if command := remedy(result):
        advice += f"\nTo write it so, run: {command}"
    return "\n".join([*found, "", layouts, "", advice])


def audit_json(result: Result) -> dict[str, Any]:
    """Gathers what `cellmech audit --format json` prints."""
    notes, layouts = result.provenance, layout_rows(result)
    patterns = zip(notes["patterns"], words.patterns(result), strict=True)
    return {
        "format_version": 1,
        "model": notes["model"],
        **layouts[0],
        "sampled": result.data.sizes["example"] < notes["askable"],
        "seed": result.settings["seed"],
        "advice": words.advice(result),
        "comparison": notes["advice"],
        "patterns": [{"kind": one["kind"], "p": one["p"], "sentence": sentence} for one, sentence in patterns],
        "layouts": layouts,
        "left_out": words.left_out(result),
        "not_exact": not_exact(result),
    }
