"""Pipe tables in a Markdown document. markdown-it finds them, and passes over those in code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from cellmech.errors import InputError
from cellmech.tables.readers.choice import choose
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import find_header
from cellmech.tables.readers.layout import to_table
from cellmech.tables.readers.limits import MAX_ROWS, check_cells, check_limit
from cellmech.tables.readers.text import read_text
from cellmech.tables.table import Table

_PIPE = re.compile(r"(?<!\\)\|")
_ESCAPE_OR_BREAK = re.compile(r"\\([!-/:-@\[-`{-~])|<br ?/?>", re.IGNORECASE)


class _Found(NamedTuple):
    title: str
    start: int
    end: int
    quoted: bool


class _Outline(list[Token]):
    """Keeps the tokens outside tables, and only counts cells: the parser pads short rows with new ones."""

    cells = 0

    def append(self, token: Token) -> None:
        if token.type in ("th_open", "td_open"):
            self.cells += 1
            check_cells(self.cells)
        if not self or self[-1].type != "table_open" or token.type == "table_close":
            super().append(token)


def read(
    path: Path, sheet: str | int | None = None, encoding: str | None = None, header_row: int | None = None
) -> Table:
    text = read_text(path, encoding)
    check_limit(text.count("\n"), MAX_ROWS, "lines")
    check_cells(text.count("|") - text.count("\\|") - text.count("\n|"))  # One pipe ends each cell.
    tables = _find_tables(text)
    index = choose([table.title for table in tables], sheet, "pipe table")
    found = tables[index]
    lines = text.split("\n")[: tables[index + 1].start if index + 1 < len(tables) else None]
    grid = Grid(title=found.title, marked_headers={0})
    width = len(_cells(lines[found.start + 1].lstrip("> ")))
    for row, line in enumerate([found.start, *range(found.start + 2, _end(lines, found.end))]):
        cells = _cells(lines[line].lstrip("> ") if found.quoted else lines[line])
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"Line {line + 1} has {len(cells)} cells, but the header has {width}. "
                "Write a pipe inside a cell as \\|."
            )
        grid.put_row(row, cells)
    return to_table(grid, find_header(grid, header_row))


def _find_tables(text: str) -> list[_Found]:
    parser, tokens = MarkdownIt("commonmark").enable("table"), _Outline()
    parser.block.parse(text, parser, {}, tokens)
    tables, quote_depth = [], 0
    for index, token in enumerate(tokens):
        if token.tag == "blockquote":
            quote_depth += token.nesting
        elif token.type == "table_open" and token.map:
            title = tokens[index - 2].content if tokens[index - 1].type == "heading_close" else ""
            tables.append(_Found(_unescape(title), token.map[0], token.map[1], quote_depth > 0))
    return tables


def _end(lines: list[str], end: int) -> int:
    """Finds where a table's lines end, looking past blank ones.

    Markdown ends a table at a blank line, which would silently lose the rows after it.
    """
    while end < len(lines) and lines[end].lstrip()[:1] in ("", "|"):
        end += 1
    return end


def _cells(line: str) -> list[str]:
    # markdown-it's own cells will not do: it drops those past the header's width without a word.
    cells = _PIPE.split(line.strip().removeprefix("|"))
    return [_unescape(cell) for cell in (cells if cells[-1] else cells[:-1])]


def _unescape(text: str) -> str:
    return _ESCAPE_OR_BREAK.sub(lambda match: match[1] or "\n", text)
