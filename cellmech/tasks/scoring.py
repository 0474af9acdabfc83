"""Exact match, the seven classes into which a lookup's answer falls, and the right cell in another form."""

from collections.abc import Callable
from itertools import zip_longest

from cellmech.tables.table import Table
from cellmech.tasks.forms import same_value
from cellmech.tasks.lookup import Lookup

CLASSES = (
    "exact",
    "wrong row",
    "wrong column",
    "wrong row and column",
    "row header",
    "column header",
    "not in table",
)
ANOTHER_FORM = "right in another form"
# The outcomes in which the model read the asked cell. Only the first counts towards accuracy.
RIGHT_CELL = ("exact", "right but for case", ANOTHER_FORM)
# How a model may say that a cell is empty.
_NOTHING = ("N/A", "NA", "NaN", "none", "null", "empty", "(empty)", "blank", "(blank)", "-", '""')

Same = Callable[[str, str], bool]


def first_line(response: str) -> str:
    """Return the response's first line that is not blank, without the space around it."""
    return response.lstrip().partition("\n")[0].strip()


def _same(said: str, text: str) -> bool:
    """Say whether `said` is `text`, apart from a final full stop and any space around `text`."""
    return text.strip() in (said, said.removesuffix("."))


def cells_saying(table: Table, said: str, target: tuple[int, int], same: Same = _same) -> list[tuple[int, int]]:
    """Find the value cells that hold `said`, the likeliest source first: the target, its column, then its row."""
    if not said:
        return []
    cells = []
    for row, texts in enumerate(table.rows):
        cells += [(row, column) for column in table.value_columns if same(said, texts[column])]
    return sorted(cells, key=lambda cell: (cell[1] != target[1], cell[0] != target[0]))


def class_of_cell(cell: tuple[int, int], target: tuple[int, int]) -> str:
    """Return the class of an answer that was taken from a value cell."""
    row, column = cell
    if column == target[1]:
        return "exact" if row == target[0] else "wrong row"
    return "wrong column" if row == target[0] else "wrong row and column"


def _classify_item(table: Table, said: str, target: tuple[int, int], same: Same) -> str:
    """Return the class of one item of an answer, by where the table has it."""
    if cells := cells_saying(table, said, target, same):
        return class_of_cell(cells[0], target)
    for name, headers in (("row header", table.row_headers), ("column header", table.header)):
        if said and any(same(said, header) for header in headers):
            return name
    return "not in table"


def classify(example: Lookup, response: str, same: Same = _same) -> str:
    """Return the class of the response's first line, one of `CLASSES`.

    Surrounding space and a final full stop are ignored; case is not. A list takes the class of its first wrong
    item, and a missing or extra item is not in the table.
    """
    line = first_line(response)
    if _same(line, ", ".join(example.answers)) and line:
        return "exact"
    items = [line] if example.task == "single" else [item.strip() for item in line.split(",")]
    for said, target in zip_longest(items, example.cells):
        found = _classify_item(example.table, said, target, same) if said and target else "not in table"
        if found != "exact":
            return found
    return "exact"


def classify_any_form(example: Lookup, response: str) -> str:
    """Return the class of a response that is no cell's exact text, by the cell whose value it has."""
    if not "".join(example.answers).strip() and any(same_value(first_line(response), word) for word in _NOTHING):
        return ANOTHER_FORM
    outcome = classify(example, response, same_value)
    return ANOTHER_FORM if outcome == "exact" else outcome
