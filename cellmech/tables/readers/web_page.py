"""Tables in an HTML page, parsed by lxml. Nothing that the page refers to is fetched or run."""

import re
from collections.abc import Iterator
from pathlib import Path

from lxml import etree
from lxml.etree import _Element as Element
from w3lib.encoding import html_body_declared_encoding

from cellmech.errors import InputError
from cellmech.tables.readers.choice import choose
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import find_header
from cellmech.tables.readers.layout import to_table
from cellmech.tables.readers.limits import MAX_MARKUP, MAX_NESTING, check_cells, check_limit, check_nesting
from cellmech.tables.readers.text import decode, read_bytes
from cellmech.tables.readers.web_styles import apply_style_sheets
from cellmech.tables.readers.web_text import is_hidden, visible_text
from cellmech.tables.table import Merge, Table

_SPAN = re.compile(r"\s*\+?0*([0-9]{1,9})")


def read(
    path: Path, sheet: str | int | None = None, encoding: str | None = None, header_row: int | None = None
) -> Table:
    tables = _find_tables(_decode(read_bytes(path), encoding))
    names = [_caption(table) or table.get("id", "") for table in tables]
    table = tables[choose(names, sheet, "HTML table")]
    try:
        apply_style_sheets(table)
        grid = _grid(table)
    except RecursionError:
        check_nesting(MAX_NESTING + 1)
    return to_table(grid, find_header(grid, header_row))


def _decode(data: bytes, encoding: str | None) -> str:
    # A page that was saved again as UTF-8 often keeps its old declaration, so that comes second.
    try:
        return decode(data, encoding)
    except InputError:
        return decode(data, encoding or html_body_declared_encoding(data))


def _find_tables(text: str) -> list[Element]:
    check_limit(text.count("<"), MAX_MARKUP, "tags")
    check_cells(sum(text.count(tag) for tag in ("<td", "<TD", "<th>", "<th ", "<TH>", "<TH ")))
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True)
    root = etree.fromstring(text.encode(), parser)
    if root is None:
        return []
    depth = 0
    for event, _ in etree.iterwalk(root, events=("start", "end")):
        depth += 1 if event == "start" else -1
        check_nesting(depth)
    # At a limit of its own, the parser stops and returns what it has so far.
    for error in parser.error_log.filter_from_fatals():
        raise InputError(f"The HTML cannot be parsed past line {error.line}. Save just the table.")
    return list(root.iter("table"))


def _grid(table: Element) -> Grid:
    grid = Grid(title=_caption(table))
    covered: set[tuple[int, int]] = set()
    area = row = 0
    for section in _sections(table):
        end = row + len(section)
        for line in section:
            cells = list(_shown(line, "td", "th"))
            if _is_header(line, cells) and (not grid.marked_headers or row - 1 in grid.marked_headers):
                grid.marked_headers.add(row)
            column = 0
            for cell in cells:
                while (row, column) in covered:
                    column += 1
                # A span stops at the end of its section, and 0 means just that.
                height = min(_span(cell, "rowspan") or end, end - row)
                width = _span(cell, "colspan") or 1
                area += height * width
                check_cells(area)
                grid.put(row, column, visible_text(cell))
                if height * width > 1:
                    grid.merge(Merge(row, column, row + height - 1, column + width - 1))
                    covered.update((row + i, column + j) for i in range(1, height) for j in range(width))
                column += width
            row += 1
    return _tidy_headers(grid)


def _tidy_headers(grid: Grid) -> Grid:
    """Takes the header's mark off rows of <th> that cannot be the header."""
    rows = grid.filled_rows()
    first = min(grid.marked_headers, default=0)
    if any(row < first and len(grid.blocks(row)) > 1 for row in rows):  # Totals, below plain rows.
        grid.marked_headers = set()
    elif grid.marked_headers.issuperset(rows):  # Every cell is a <th>, for the bold type.
        grid.marked_headers = set(rows[:1])
    return grid


def _sections(table: Element) -> list[list[Element]]:
    """Lists the table's rows by section, in the order shown: the head first and the foot last."""
    sections: list[tuple[str, list[Element]]] = []
    for child in _shown(table, "thead", "tbody", "tfoot", "tr"):
        if child.tag != "tr":
            sections.append((child.tag, list(_shown(child, "tr"))))
        elif sections and sections[-1][0] == "tr":
            sections[-1][1].append(child)
        else:
            sections.append(("tr", [child]))
    sections.sort(key=lambda section: {"thead": -1, "tfoot": 1}.get(section[0], 0))
    return [rows for _, rows in sections]


def _shown(parent: Element, *tags: str) -> Iterator[Element]:
    """Finds the visible children with these tags, looking through wrappers such as <form>."""
    for child in parent:
        if is_hidden(child) or child.tag in ("table", "caption"):
            continue
        if child.tag in tags:
            yield child
        elif child.tag in ("td", "th"):
            raise InputError(f"The cell at line {child.sourceline} is in no row. Put it inside a <tr>.")
        else:
            yield from _shown(child, *tags)


def _is_header(line: Element, cells: list[Element]) -> bool:
    if line.getparent().tag == "thead":
        return True
    # The corner may be an empty <td>. A lone <th> with empty cells after it is a row header.
    return (
        bool(cells)
        and all(cell.tag == "th" for cell in cells[1:])
        and (cells[0].tag == "th" or (len(cells) > 1 and not visible_text(cells[0])))
    )


def _span(cell: Element, attribute: str) -> int:
    digits = _SPAN.match(cell.get(attribute, ""))
    return int(digits[1]) if digits else 1


def _caption(table: Element) -> str:
    caption = table.find("caption")
    return "" if caption is None else visible_text(caption)
