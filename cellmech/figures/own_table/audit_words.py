"""An audit's findings in plain words."""

from collections import Counter
from typing import Any

import xarray as xr

from cellmech.figures.charts import counted
from cellmech.figures.own_table.answer import named
from cellmech.results.audit_outcomes import SEVERAL_LINES, TOO_LONG, UNCLEAR, UNSCORED, is_misread
from cellmech.results.intervals import FEWEST_TABLES
from cellmech.results.result import Result
from cellmech.tables.marked import HEADER
from cellmech.tasks.scoring import RIGHT_CELL

# On fewer rows, even a column that is nearly always misread can fail its test.
FEW_ROWS = 20
# How each layout is made, to follow the word "Write".
HOW = {
    "markdown": "the sheet as a Markdown table",
    "pipes": "the sheet with bare pipes between its cells",
    "csv": "the sheet as CSV",
    "html": "the sheet as an HTML table",
    "json": "the sheet as JSON, with a list for each row",
    "records": "each row as a record, with its headers repeated",
    "json-records": "each row as a JSON object",
    "repeated-header": "the header again every five rows",
    "cell-lines": "each cell on a line that names its column and row",
}
_VERSUS = "{count} of {among} were misread, against {rest[0]} of {rest[1]} other cells."
_FROM_A_ROW = "that is so for {count} of {among} rows with another row's answer, where chance would give {by_chance}."
_PATTERNS = {
    "neighbouring column": (
        "Column {columns[0]} is read as its neighbour {columns[1]}: {count} of its {among} wrong answers are the "
        "value from there, where chance would give {by_chance}."
    ),
    "hard column": "Column {columns[0]} is misread more than the others: of its cells, " + _VERSUS,
    "neighbouring row": "Wrong answers come from the row above or below: " + _FROM_A_ROW,
    "first row": "Wrong answers come from the first row: " + _FROM_A_ROW,
    "look-alike row": "Wrong answers come from a row whose key looks alike: " + _FROM_A_ROW,
    "far down": "Rows far down are misread more: of the cells in the lower half, " + _VERSUS,
    "look-alike keys": "Rows whose key looks like another's are misread more: of their cells, " + _VERSUS,
    "empty cells": "Empty cells are given a value: " + _VERSUS,
    "after an empty cell": "Cells after an empty one are misread more: " + _VERSUS,
}
_ADVICE = {
    "helps": (
        "Write {how} ({layout}): {accuracy}% right against {own_accuracy}%, a gain of {gain_low} to "
        "{gain_high} points, on {rows} rows that took no part in choosing, for {token_ratio:.1f} times the tokens."
    ),
    "not shown": (
        "No layout is shown to help: {layout} did best on half of the rows, and on the other {rows} it got "
        "{accuracy}% right against {own_accuracy}% for {own}, but that leaves its true gain anywhere from {gain_low} "
        "to {gain_high} points."
    ),
    "none ahead": "No layout is shown to help: none did better than {own} on the rows that were used for choosing.",
    "all right": "Keep the {own} layout: every answer in it was right, so no other can help.",
    "too few rows": (
        "No layout is shown to help: there are too few rows, since choosing one takes half of them, which leaves "
        f"{{rows}} to test it, and a test needs {FEWEST_TABLES}."
    ),
    "nothing to compare": "No layout is shown to help, since none but {own} was asked about.",
    "own not asked": "No layout can be compared with {own}, which was not asked about: choose among those that were.",
}


def points(share: float) -> str:
    """Writes a share in hundredths, with a decimal wherever rounding would pass it off as all or nothing."""
    whole = round(100 * share)
    if whole in (0, 100) and abs(100 * share - whole) > 1e-9:
        return f"{min(100 * share, 99.9):.1f}"
    return str(whole)


def sheet_text(result: Result, row: int, column: int) -> str:
    """Returns the text at a place in the whole sheet."""
    return str(result.data["text"].to_numpy()[row - HEADER, column])


def own_outcomes(result: Result) -> xr.DataArray:
    return result.data["outcome"].sel(layout=result.settings["format"])


def tally(outcomes: xr.DataArray) -> dict[str, int]:
    """Counts the cells that were asked, and those with each kind of answer."""
    asked = [outcome for outcome in outcomes.to_numpy().ravel() if outcome not in UNSCORED]
    exact = asked.count("exact")
    return {
        "asked": len(asked),
        "exact": exact,
        "another_form": sum(outcome in RIGHT_CELL for outcome in asked) - exact,
        "unclear": sum(outcome in UNCLEAR for outcome in asked),
        "misread": sum(map(is_misread, asked)),
    }


def is_too_long(result: Result, layout: str) -> bool:
    return bool((result.data["outcome"].sel(layout=layout) == TOO_LONG).any())


def headline(result: Result) -> str:
    """Says how much of the sheet is read rightly in the user's own layout."""
    own, counts = result.settings["format"], tally(own_outcomes(result))
    if is_too_long(result, own):
        tokens, room = int(result.data["tokens"].sel(layout=own)), result.provenance["room"]
        return f"As {own} the sheet is too long: it takes {tokens:,} tokens, and with the answer only {room:,} fit."
    if not counts["asked"]:
        return f"As {own}, no cell could be asked for."
    sentence = f"With the sheet as {own}, the model gave {counts['exact']:,} of {counted(counts['asked'], 'cell')}"
    sentence += f" exactly right ({points(counts['exact'] / counts['asked'])}%), and misread {counts['misread']:,}."
    if counts["another_form"]:
        sentence += f" It gave the right cell in another form for {counts['another_form']:,} more."
    if counts["unclear"]:
        sentence += f" For {counts['unclear']:,} it said too much or too little to tell."
    return sentence


def advice(result: Result) -> str:
    """Says which layout to use, with the gain on the rows that did not choose it, or that none is shown to help."""
    found = dict(result.provenance["advice"])
    if "layout" in found:
        found["how"] = HOW.get(found["layout"], "the sheet in your own format")
        for name in ("accuracy", "own_accuracy", "gain_low", "gain_high"):
            found[name] = points(found[name])
    return _ADVICE[found["status"]].format(own=result.settings["format"], **found)


def patterns(result: Result) -> list[str]:
    """Gives a sentence for each pattern that was found."""
    sentences = []
    for pattern in result.provenance["patterns"]:
        columns = [named(sheet_text(result, HEADER, column)) for column in pattern["columns"]]
        words = pattern | {"columns": columns, "by_chance": f"{pattern['by_chance'] or 0:.1f}"}
        sentences.append(_PATTERNS[pattern["kind"]].format(**words))
    return sentences


def findings(result: Result) -> list[str]:
    """Gives the patterns, or says that the misread cells show none."""
    if result.provenance["patterns"] or not tally(own_outcomes(result))["misread"]:
        return patterns(result)
    rows = result.data.sizes["row"]
    doubt = f", though on {counted(rows, 'row')} a real one is easily missed" if rows < FEW_ROWS else ""
    return [f"No pattern among the misread cells stands out from chance{doubt}."]


def left_out(result: Result) -> list[dict[str, Any]]:
    """Lists the rows and columns that no question could name. They are numbered from 1, without the header's row."""
    listed: list[dict[str, Any]] = []
    for place, reason in result.excluded.items():
        axis, index = place.split()
        cell = (int(index), result.provenance["key"]) if axis == "row" else (HEADER, int(index))
        listed.append({"axis": axis, "number": int(index) + 1, "name": sheet_text(result, *cell), "reason": reason})
    return listed


def caveats(result: Result) -> list[str]:
    """Says what was not asked, and why."""
    notes, data, said = result.provenance, result.data, []
    if (asked := data.sizes["example"]) < notes["askable"]:
        said.append(
            f"The sheet was sampled: {asked:,} of its {notes['askable']:,} cells were asked for, in "
            f"{counted(data.sizes['row'], 'row')}, with seed {result.settings['seed']}. The model saw all of it."
        )
    for (axis, reason), number in Counter((one["axis"], one["reason"]) for one in left_out(result)).items():
        because = "because" if number == 1 else "each because"
        said.append(f"Left out: {counted(number, axis)}, {because} {reason}.")
    if several := int((own_outcomes(result) == SEVERAL_LINES).sum()):
        said.append(f"Left out: {counted(several, 'cell')} of several lines, since an answer ends with its first.")
    return said
