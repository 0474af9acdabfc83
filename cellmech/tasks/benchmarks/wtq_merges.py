"""The merged cells of a WikiTableQuestions table, which only its HTML records.

The CSV drops some of the HTML's rows and columns and folds its header rows into one. So the two are lined
up by their text, and a block is kept only where the CSV repeats that text in every one of its cells.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from html.parser import HTMLParser

from cellmech.tables.table import Merge
from cellmech.tasks.benchmarks.blocks import Cell, uniform_blocks

_WIDEST_SPAN = 1000  # HTML's own limit for colspan
_HIDDEN = re.compile(r"display:\s*none|\bsortkey\b")


@dataclass(eq=False)
class _HtmlCell:
    height: int
    width: int
    text: str = ""


class _CellParser(HTMLParser):
    """Collects the outermost table's cells, row by row, with the text that a reader would see."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[_HtmlCell]] = []
        self._table_depth = 0
        self._open_spans_hidden: list[bool] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag == "table":
            self._table_depth += 1
        elif tag == "span":
            self._open_spans_hidden.append(bool(_HIDDEN.search(" ".join(values.values()))))
        elif tag == "tr" and self._table_depth == 1:
            self.rows.append([])
        elif tag in ("td", "th") and self._table_depth == 1 and self.rows:
            self.rows[-1].append(_HtmlCell(_span(values.get("rowspan", "")), _span(values.get("colspan", ""))))

    def handle_endtag(self, tag: str) -> None:
        if tag == "table":
            self._table_depth -= 1
        elif tag == "span" and self._open_spans_hidden:
            self._open_spans_hidden.pop()

    def handle_data(self, data: str) -> None:
        if self.rows and self.rows[-1] and not any(self._open_spans_hidden):
            self.rows[-1][-1].text += data


def merges_from_html(html: str, rows: Sequence[Sequence[str]]) -> list[Merge]:
    """Finds the blocks of `rows`, the CSV's body, that are one cell in the HTML."""
    if not re.search(r"(?:row|col)span", html, re.IGNORECASE):
        return []
    parser = _CellParser()
    parser.feed(html)
    html_rows = _expand(parser.rows)
    html_keys = [[_key(cell.text) for cell in row] for row in html_rows]
    csv_keys = [[_key(text) for text in row] for row in rows]

    places: dict[_HtmlCell, list[Cell]] = {}
    for html_row, row in _aligned([*map("".join, html_keys)], [*map("".join, csv_keys)]):
        for html_column, column in _aligned(html_keys[html_row], csv_keys[row]):
            places.setdefault(html_rows[html_row][html_column], []).append((row, column))
    blocks = []
    for cells in places.values():
        (top, left), (bottom, right) = cells[0], cells[-1]
        if cells == [(r, c) for r in range(top, bottom + 1) for c in range(left, right + 1)]:
            blocks.append(Merge(top, left, bottom, right))
    return uniform_blocks(rows, blocks)


def _span(attribute: str) -> int:
    digits = re.match(r"\s*(\d{1,9})", attribute)
    return min(max(int(digits[1]), 1), _WIDEST_SPAN) if digits else 1


def _expand(rows: list[list[_HtmlCell]]) -> list[list[_HtmlCell]]:
    """Lays out the rows, with each cell repeated in every place that it spans."""
    grid: list[dict[int, _HtmlCell]] = [{} for _ in rows]
    for top, cells in enumerate(rows):
        left = 0
        for cell in cells:
            while left in grid[top]:
                left += 1
            for row in grid[top : top + cell.height]:
                row.update(dict.fromkeys(range(left, left + cell.width), cell))
    return [[row[column] for column in sorted(row)] for row in grid]


def _key(text: str) -> str:
    """Strips spacing and footnote marks, in which a cell's CSV and HTML forms differ."""
    return re.sub(r"\[[^\]]*\]|\s", "", text)


def _aligned(first: list[str], second: list[str]) -> Iterator[tuple[int, int]]:
    for start, other_start, size in SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks():
        yield from ((start + step, other_start + step) for step in range(size))
