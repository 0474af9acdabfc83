"""Cells where a file puts them, before anything is known to be a title, a header or a row."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cellmech.tables.readers.limits import MAX_ROWS, check_cells, check_characters, check_limit
from cellmech.tables.table import Merge


@dataclass
class Grid:
    """Rows and columns count from 0. Only cells with text are stored, so blank space costs nothing."""

    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    title: str = ""
    marked_headers: set[int] = field(default_factory=set)  # Rows that the format itself calls headers.
    _merges: dict[tuple[int, int], Merge] = field(default_factory=dict)
    _columns: set[int] = field(default_factory=set)
    _characters: int = 0
    _merged_cells: int = 0

    def put(self, row: int, column: int, text: str) -> None:
        if text := text.strip():
            self.rows.setdefault(row, {})[column] = text
            self._columns.add(column)
            self._characters += len(text)
            check_cells(len(self.rows) * len(self._columns))
            check_characters(self._characters)

    def put_row(self, row: int, cells: Iterable[str]) -> None:
        check_limit(row + 1, MAX_ROWS, "rows")
        for column, text in enumerate(cells):
            if text:
                self.put(row, column, text)

    def merge(self, block: Merge) -> None:
        """Spreads the text of the block's first cell over all of it."""
        self._merged_cells += (block.bottom - block.top + 1) * (block.right - block.left + 1)
        check_cells(self._merged_cells)
        text = self.text(block.top, block.left)
        for row in range(block.top, block.bottom + 1):
            for column in range(block.left, block.right + 1):
                self._merges[row, column] = block
                self.rows.get(row, {}).pop(column, None)  # A merge hides what its other cells held.
                self.put(row, column, text)

    def text(self, row: int, column: int) -> str:
        return self.rows.get(row, {}).get(column, "")

    def block(self, row: int, column: int) -> Merge:
        """Returns the merged block that a cell lies in, or the cell alone."""
        return self._merges.get((row, column)) or Merge(row, column, row, column)

    def blocks(self, row: int) -> list[Merge]:
        """Lists a row's cells that have text, from left to right, with a merged block counted once."""
        return list(dict.fromkeys(self.block(row, column) for column in sorted(self.rows[row])))

    def filled_rows(self) -> list[int]:
        return sorted(row for row, cells in self.rows.items() if cells)

    def filled_columns(self, rows: Iterable[int]) -> list[int]:
        """Lists the columns where some text starts. One that only merged blocks reach into adds nothing."""
        return sorted({self.block(row, column).left for row in rows for column in self.rows[row]})

    def merges(self) -> list[Merge]:
        return sorted(set(self._merges.values()))
