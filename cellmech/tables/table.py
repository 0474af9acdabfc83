"""A table of text."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from itertools import product
from typing import Any, NamedTuple

from cellmech.arguments import whole_number
from cellmech.errors import InputError

PATH_SEPARATOR = " / "


class Merge(NamedTuple):
    """A block of body cells that hold one value. The bounds are inclusive."""

    top: int
    left: int
    bottom: int
    right: int


def join_path(path: Sequence[str]) -> str:
    """Writes a nested header as one line of text, outermost level first."""
    return PATH_SEPARATOR.join(level for level in path if level)


def _in_order(what: str, items: Any) -> tuple[Any, ...]:
    """Refuse what would be read as its letters, as its keys or in no set order."""
    if isinstance(items, str | bytes | Mapping | set | frozenset) or not isinstance(items, Iterable):
        raise InputError(f"{what} must be a list, not {type(items).__name__}. For a data frame, use cm.read_table.")
    return tuple(items)


def _cells_of(row: Any, number: int, header: Sequence[str]) -> tuple[str, ...]:
    """Give a row's cells. A dictionary's are taken by their headers, as are those of a series that has them."""
    if hasattr(row, "to_dict") and len(row) == len(header) == len(set(header) & set(row.keys())):
        row = row.to_dict()
    if not isinstance(row, Mapping):
        return _in_order(f"Row {number}", row)
    if Counter(list(row)) != Counter(header):
        raise InputError(f"Row {number} has the keys {list(row)}, but the header is {list(header)}; make them match.")
    return tuple(row[name] for name in header)


@dataclass(frozen=True)
class Table:
    """A header and rows of strings. Column `key` holds the row headers. A row may be given as a dictionary
    whose keys are the header.

    Nested column headers go in `header_paths`, one path per column, and `header` then holds each path
    joined by `join_path`. Nested row headers are joined the same way in the key column. Every cell of a
    merged block holds the block's text, so a table reads correctly without looking at `merges`.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    key: int = 0
    header_paths: Sequence[Sequence[str]] = ()
    merges: Sequence[Merge] = ()

    def __post_init__(self) -> None:
        # "xyz" names three columns. Any other text given as the header fails the check of the rows' widths.
        names = list(self.header) if isinstance(self.header, Mapping | str) else self.header
        object.__setattr__(self, "header", _in_order("The header", names))
        rows = enumerate(_in_order("The rows", self.rows), start=1)
        object.__setattr__(self, "rows", tuple(_cells_of(row, number, self.header) for number, row in rows))
        object.__setattr__(self, "key", whole_number("The key column", self.key))
        object.__setattr__(self, "header_paths", tuple(map(tuple, self.header_paths)))
        object.__setattr__(self, "merges", tuple(Merge(*merge) for merge in self.merges))
        self._check()

    def _check(self) -> None:
        width = len(self.header)
        if not 0 <= self.key < width:
            raise InputError(f"The key column is {self.key}, but the table has {width} columns.")
        for number, row in enumerate((self.header, *self.rows)):
            if len(row) != width:
                raise InputError(f"Row {number} has {len(row)} cells, but the header has {width}.")
            if not all(isinstance(cell, str) for cell in row):
                raise InputError(f"Cells must be strings, but found {row!r}.")
        if self.header_paths and tuple(map(join_path, self.header_paths)) != self.header:
            raise InputError("Each header must be its path in `header_paths`, joined by ' / '.")
        for merge in self.merges:
            top, left, bottom, right = merge
            if not (0 <= top <= bottom < len(self.rows) and 0 <= left <= right < width):
                raise InputError(f"{merge} lies outside the table.")

    @cached_property
    def id(self) -> str:
        """Digests the content, so that the same table always falls on the same side of a split."""
        content = json.dumps([self.title, self.header, self.rows])
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    @property
    def shape(self) -> tuple[int, int]:
        """Counts the body's rows, and the columns with the key column among them."""
        return len(self.rows), len(self.header)

    @property
    def row_headers(self) -> tuple[str, ...]:
        return tuple(row[self.key] for row in self.rows)

    @property
    def value_columns(self) -> tuple[int, ...]:
        return tuple(column for column in range(len(self.header)) if column != self.key)

    def unambiguous_cells(self) -> list[tuple[int, int]]:
        """Lists the cells that a question can name and an answer can identify.

        Both headers are unique, and the value is one non-empty line that appears nowhere else in its row or column.
        """

        def unique(texts: Sequence[str]) -> set[int]:
            counts = Counter(text.strip().casefold() for text in texts)
            return {at for at, text in enumerate(texts) if text.strip() and counts[text.strip().casefold()] == 1}

        rows, columns = unique(self.row_headers), unique(self.header) - {self.key}
        in_row = {row: unique(self.rows[row]) for row in rows}
        in_column = {column: unique([row[column] for row in self.rows]) for column in columns}
        cells = []
        for row, column in product(sorted(rows), sorted(columns)):
            stands_alone = column in in_row[row] and row in in_column[column]
            if stands_alone and "\n" not in self.rows[row][column]:
                cells.append((row, column))
        return cells

    def with_cells(self, cells: dict[tuple[int, int], str]) -> "Table":
        """Returns a copy with some cells rewritten. Row -1 is the header."""
        grid = [list(row) for row in (*self.rows, self.header)]
        for (row, column), text in cells.items():
            grid[row][column] = text
        return replace(self, header=grid[-1], rows=grid[:-1], header_paths=(), merges=())

    def transposed(self) -> "Table":
        """Returns the table turned over: its keys are the header, and its other headers are the keys."""
        lines = self.header, *self.rows
        header, *rows = ([line[column] for line in lines] for column in (self.key, *self.value_columns))
        return Table(header, rows, self.title)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        caption = f"<caption>{escape(self.title)}</caption>" if self.title else ""
        body = "".join(line("td", row) for row in self.rows)
        return f'<table class="tex2jax_ignore">{caption}{line("th", self.header)}{body}</table>'
