"""The 15 regions of a lookup's prompt. Even numbers are the focal spans, odd numbers the text between."""

from itertools import pairwise
from typing import Literal

from cellmech.errors import Excluded
from cellmech.tables.marked import HEADER, Label
from cellmech.tables.traits import has
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Tokens

Change = Literal["row", "column", "both"]

FOCAL = (2, 4, 6, 8, 10, 12, 14)

_COLUMN_NAMES = {
    1: "start",
    2: "foil's column header",
    3: "between headers",
    4: "column header",
    5: "up to the row",
    6: "row header",
    7: "up to the cells",
    8: "foil cell",
    9: "between cells",
    10: "target cell",
    11: "between table and question",
    12: "asked column",
    13: "between the names",
    14: "asked row",
    15: "end",
}
NAMES: dict[str, dict[int, str]] = {
    "column": _COLUMN_NAMES,
    "row": _COLUMN_NAMES
    | {
        2: "column header",
        3: "up to the rows",
        4: "foil's row header",
        5: "along the foil's row",
        7: "along the target's row",
        9: "between rows",
    },
    "both": _COLUMN_NAMES | {5: "after the headers", 7: "second stretch of body", 9: "third stretch of body"},
}


_STRETCHES = {
    3: "first stretch of table",
    5: "second stretch of table",
    7: "third stretch of table",
    9: "fourth stretch of table",
}
# The cell nearest to which a repeated header or key is taken: the foil's is 8, and the target's 10.
_NEAREST_TO = {"column": {2: 8, 4: 10, 6: 10}, "row": {2: 10, 4: 8, 6: 10}, "both": {2: 8, 4: 10, 6: 10}}


def _is_grid(example: Lookup) -> bool:
    """Say whether the table is written as the built-in formats write it: the header, and then row after row."""
    return has(example.format, "header first", "row order", "one header", "one key")


def names_for(example: Lookup, change: Change) -> dict[int, str]:
    """Name the regions. Unless the table is a grid, the stretches between its focal spans have no role to go by."""
    return NAMES[change] if _is_grid(example) else NAMES[change] | _STRETCHES


def _nearest(copies: list[list[int]], cell: list[int]) -> list[int]:
    """Choose the last copy of a header or key that comes before a cell, or else the first."""
    before = [positions for positions in copies if positions < cell]
    return before[-1] if before else copies[0]


def _focal_spans(example: Lookup, foil: tuple[int, int], change: Change) -> dict[int, Label]:
    """Label the header or cell of the table that each of the regions 2, 4, 6, 8 and 10 covers."""
    (row, column), key = example.cell, example.table.key
    by_row = change == "row"
    return {
        2: ("cell", HEADER, foil[1]),
        4: ("cell", foil[0], key) if by_row else ("cell", HEADER, column),
        6: ("cell", row, key),
        8: ("cell", *foil),
        10: ("cell", row, column),
    }


def _gap_numbers(example: Lookup, foil: tuple[int, int], change: Change) -> list[int]:
    """List the numbers of the regions around the focal spans, in the order in which the prompt has them."""
    if change != "row" or not _is_grid(example):
        in_table = [3, 5, 7, 9]
    elif foil[0] < example.cell[0]:
        in_table = [3, 5, 9, 7]
    else:
        in_table = [3, 7, 9, 5]
    if example.question_first:
        return [1, 13, 11, *in_table, 15]
    return [1, *in_table, 11, 13, 15]


def map_regions(
    tokens: Tokens, example: Lookup, foil: tuple[int, int], change: Change, asked: Lookup | None = None
) -> dict[int, range]:
    """Split all of `tokens` into regions 1-15, by role. A region may be empty.

    `example` and `foil` fix the places in the table. `asked` is the lookup that `tokens` really asks,
    where that is the corrupt one.
    """
    row, column = (asked or example).cell
    labels = _focal_spans(example, foil, change) | {12: ("column", column), 14: ("row", row)}
    focal = {number: tokens.positions(label) for number, label in labels.items()}
    for number, cell in _NEAREST_TO[change].items():
        focal[number] = _nearest(tokens.copies(labels[number]), focal[cell])
    if not all(focal.values()) or len({positions[0] for positions in focal.values()}) < len(focal):
        raise Excluded("a focal header or cell has no token of its own")
    regions = {number: range(positions[0], positions[-1] + 1) for number, positions in focal.items()}

    gaps = _gap_numbers(example, foil, change)
    ordered = [range(0), *sorted(regions.values(), key=lambda span: span.start), range(len(tokens), 0)]
    for number, (before, after) in zip(gaps, pairwise(ordered), strict=True):
        regions[number] = range(before.stop, after.start)
    return dict(sorted(regions.items()))
