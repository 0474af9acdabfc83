"""What an explanation leads with: what the model answered, and from which cell, in words that anyone can read."""

from collections.abc import Sequence

import xarray as xr

from cellmech.figures.bidi import isolated
from cellmech.results.audit_outcomes import ROW_OR_COLUMN
from cellmech.results.result import Result
from cellmech.tables.marked import HEADER
from cellmech.tables.names import quoted
from cellmech.tasks.forms import same_value
from cellmech.tasks.scoring import RIGHT_CELL

_VERDICTS = {
    "exact": "Right",
    "right but for case": "Right but for case or spacing",
    "right in another form": "Right cell, in another form",
    "start of the cell": "Incomplete, only the start of the cell",
    "part of the cell": "Incomplete, only a part of the cell",
    "cell and more": "Not exact, the cell's text among other words",
    "cut off": "Cut off",
    "no answer": "No answer",
    "wrong row": "Wrong row, right column",
    "wrong column": "Wrong column, right row",
    ROW_OR_COLUMN: "Wrong row or wrong column, as the asked row and column both hold this value",
    "wrong row and column": "Wrong row and wrong column",
    "row header": "Wrong, a row's name",
    "column header": "Wrong, a column's header",
    "not in table": "Wrong, matches no cell",
    "not judged": "Not judged, since free text names no cell",
    "too long": "Not asked, too long",
}


def verdict(outcome: str) -> str:
    """Puts an answer's outcome into the words that a reader sees."""
    return _VERDICTS[outcome]


def named(text: str) -> str:
    """Quotes a user's text for a sentence, in which it then keeps its place whichever way it runs."""
    return isolated(quoted(text))


def text_of(result: Result, cell: Sequence[int]) -> str:
    """Returns the text of the cell at (row, column)."""
    return str(result.data["text"].sel(row=cell[0], column=cell[1]).item())


def header_of(result: Result, axis: str, index: int) -> str:
    """Returns a row's name or a column's header."""
    return text_of(result, (index, result.provenance["key"]) if axis == "row" else (HEADER, index))


def place(result: Result, cell: Sequence[int]) -> str:
    """Names a cell by its row and its column."""
    if cell[0] == HEADER:
        return "a column's header"
    if cell[1] == result.provenance["key"]:
        return "a row's name"
    row, column = named(header_of(result, "row", cell[0])), named(header_of(result, "column", cell[1]))
    return f"row {row}, column {column}"


def asked_index(result: Result, axis: str) -> int:
    """Returns the number of the row, or of the column, that was asked for."""
    row, column = result.provenance["cell"]
    return column if axis == "column" else row


def _other_cells(count: int) -> str:
    return "1 other cell" if count == 1 else f"{count} other cells"


def cell_in_words(result: Result, cell: Sequence[int]) -> str:
    """Names a cell by its text and its place, unless it is the asked one."""
    if list(cell) == result.provenance["cell"]:
        return "the asked cell"
    return f"{named(text_of(result, cell))} ({place(result, cell)})"


def at_values(result: Result, name: str) -> xr.DataArray:
    """Returns a variable at the value cells alone, without the headers and the rows' names."""
    return result.data[name].drop_sel(row=HEADER, column=result.provenance["key"])


def _what_was_answered(result: Result) -> str:
    notes, said = result.provenance, str(result.data["response"].item())
    sentence = f"{verdict(notes['outcome'])}: the model answered {named(said) if said else 'nothing'}"
    if notes["outcome"] == "cut off":
        sentence += f" and had not ended its line after {notes['answer_limit']} tokens"
    if sources := notes["sources"]:
        sentence += f", which is in {place(result, sources[0])}"
        if others := len(sources) - 1:
            sentence += f" and in {_other_cells(others)}"
    if (cell := notes["cell"]) is None:
        return f"{sentence}."
    right = text_of(result, cell).strip()
    content = f"holds {named(right)}" if right else "is empty"
    sentence += f". The asked cell ({place(result, cell)}) {content}."
    if notes["outcome"] == "start of the cell" and "\n" in right:
        sentence += " Only the answer's first line is read."
    twins = sum(text.strip() == right for text in at_values(result, "text").to_numpy().ravel()) - 1
    if twins and notes["outcome"] in RIGHT_CELL:
        sentence += f" The answer would also match {_other_cells(twins)}."
    return sentence


def _way_from_asked(result: Result, cell: Sequence[int]) -> str:
    """Says how far a cell lies from the asked one. Columns are earlier or later, since a table may run either way."""
    steps = []
    for axis, index, words in zip(("row", "column"), cell, (("above", "below"), ("before", "after")), strict=True):
        if distance := index - asked_index(result, axis):
            unit = axis if abs(distance) == 1 else f"{axis}s"
            steps.append(f"{abs(distance)} {unit} {words[distance > 0]}")
    return f"{' and '.join(steps)} the asked cell"


def _where_it_came_from(result: Result) -> str:
    notes = result.provenance
    if (source := notes["source"]) is None:
        return "No single cell stands out as the answer's source."
    if source == notes["cell"]:
        if notes["outcome"] in RIGHT_CELL:
            return "The model took its answer from the asked cell."
        return "The model drew most on the asked cell, but did not copy it as it stands."
    if source in notes["sources"]:
        return f"The model took its answer from {_way_from_asked(result, source)}."
    if not same_value(str(result.data["response"].item()), text_of(result, source)):
        return f"The model drew most on {cell_in_words(result, source)}."
    sentence = f"The model took its answer from {cell_in_words(result, source)}"
    return f"{sentence}, so it may be right by luck." if notes["outcome"] in RIGHT_CELL else f"{sentence}."


def lead(result: Result) -> str:
    """Says what the model answered, whether that is right, and where it came from, if that was measured."""
    if "contribution" not in result.data:
        return _what_was_answered(result)
    return f"{_what_was_answered(result)} {_where_it_came_from(result)}"
