"""What a format of the user's own writes with. It is given a cell's place and writes the text itself, so that a span
always holds the cell that it names.
"""

from collections import Counter
from collections.abc import Callable
from itertools import product

from cellmech.arguments import whole_number
from cellmech.errors import InputError
from cellmech.tables.marked import HEADER, Marked, Writer
from cellmech.tables.table import Table


def _call(row: int, column: int) -> str:
    return f"out.header({column})" if row == HEADER else f"out.cell({row}, {column})"


class Marker:
    """Writes one table from left to right. Headers and keys may be written many times, and each value just once."""

    def __init__(self, table: Table, name: str, escape: Callable[[str], str]) -> None:
        self._table, self._name, self._escape = table, name, escape
        self._out = Writer()
        self._copies: Counter[tuple[int, int]] = Counter()
        self._open: tuple[int, int] | None = None

    def text(self, text: str) -> None:
        """Write text that is no part of any cell, such as a tag or padding."""
        self._out.write(self._checked(text, "gives out.text"))

    def header(self, column: int) -> None:
        """Write and mark a column's header."""
        self._mark(HEADER, self._index("column", column, len(self._table.header)))

    def cell(self, row: int, column: int) -> None:
        """Write and mark a cell of the body. Rows and columns count from 0, and the key column is among them."""
        height, width = self._table.shape
        self._mark(self._index("row", row, height), self._index("column", column, width))

    def delimiter(self, text: str) -> None:
        """Write and mark the delimiter that closes the cell or header written last."""
        if self._open is None:
            raise self._fault("writes a delimiter that closes no cell. Write an opening or second one with out.text")
        if not self._checked(text, "gives out.delimiter"):
            raise self._fault("writes an empty delimiter. Give it some text, or leave it out")
        labels = [("delimiter", *self._open)] if self._copies[self._open] == 1 else []
        self._out.write(str(text), *labels)
        self._open = None

    def finish(self) -> Marked:
        """Return the text, ended by a line break. A table that was not written whole is refused."""
        height, width = self._table.shape
        if missing := [at for at in product(range(HEADER, height), range(width)) if at not in self._copies]:
            raise self._fault(
                f"leaves {len(missing)} of a {height} x {width} table's headers and cells unmarked: it never calls "
                f"{_call(*missing[0])}. Write each with out.header or out.cell"
            )
        text = self._out.finish()
        return text if text.endswith("\n") else Marked(f"{text}\n", text.spans)

    def _mark(self, row: int, column: int) -> None:
        copy = self._copies[row, column]
        if copy and row != HEADER and column != self._table.key:
            raise self._fault(f"calls {_call(row, column)} twice. Only headers and keys may be repeated")
        line = self._table.header if row == HEADER else self._table.rows[row]
        text = self._checked(self._escape(line[column]), "has an escape that returns")
        self._out.write(text, ("copy", row, column, copy) if copy else ("cell", row, column))
        self._copies[row, column] += 1
        self._open = row, column

    def _index(self, axis: str, given: int, size: int) -> int:
        index = whole_number(f"In the format {self._name!r}, a {axis}", given)
        if not 0 <= index < size:
            raise self._fault(f"marks {axis} {index}, which the table lacks. Count its {axis}s from 0 to {size - 1}")
        return index

    def _checked(self, text: str, source: str) -> str:
        if not isinstance(text, str):
            raise self._fault(f"{source} {text!r}, which is not a string. Make it one")
        return str(text)

    def _fault(self, what: str) -> InputError:
        return InputError(f"The format {self._name!r} {what}.")
