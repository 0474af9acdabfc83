"""Tables as text. Each format labels `("cell", row, column)` and the `("delimiter", row, column)` that
closes that cell, with `HEADER` as the header's row. A cell's span holds its escaped text, without quotes.
"""

import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, product

from cellmech.errors import check_choice
from cellmech.tables.marked import HEADER, Marked, Writer
from cellmech.tables.table import Merge, Table

_LINE_BREAK = re.compile(r"\r\n|\r|\n")


def _lines(table: Table) -> Iterator[tuple[int, Sequence[str]]]:
    return enumerate((table.header, *table.rows), start=HEADER)


def _escape_pipes(text: str) -> str:
    return _LINE_BREAK.sub("<br>", text.replace("\\", "\\\\").replace("|", "\\|"))


def _markdown(table: Table, out: Writer) -> None:
    for row, cells in _lines(table):
        out.write("|", ("opening", row))
        for column, text in enumerate(cells):
            out.write(" ")
            out.write(_escape_pipes(text), ("cell", row, column))
            out.write(" ")
            out.write("|", ("delimiter", row, column))
        out.write("\n")
        if row == HEADER:
            out.write("|" + " --- |" * len(cells) + "\n")


def _pipes(table: Table, out: Writer) -> None:
    for row, cells in _lines(table):
        for column, text in enumerate(cells):
            last = column == len(cells) - 1
            out.write(_escape_pipes(text), ("cell", row, column))
            out.write("" if last else " ")
            out.write("\n" if last else "|", ("delimiter", row, column))
            out.write("" if last else " ")


def _csv(table: Table, out: Writer) -> None:
    for row, cells in _lines(table):
        for column, text in enumerate(cells):
            # A lone empty cell needs quotes too, or its row would read as a blank line.
            quote = '"' if re.search(r'[,"\r\n]', text) or (len(cells) == 1 and not text) else ""
            out.write(quote)
            out.write(text.replace('"', '""'), ("cell", row, column))
            out.write(quote)
            out.write("\n" if column == len(cells) - 1 else ",", ("delimiter", row, column))


def _json(table: Table, out: Writer) -> None:
    for row, cells in _lines(table):
        out.write({HEADER: '{"header": [', 0: "\n["}.get(row, ",\n["))
        for column, text in enumerate(cells):
            last = column == len(cells) - 1
            out.write('"')
            out.write(json.dumps(text, ensure_ascii=False)[1:-1], ("cell", row, column))
            out.write('"')
            out.write("]" if last else ",", ("delimiter", row, column))
            out.write("" if last else " ")
        if row == HEADER:
            out.write(', "rows": [')
    out.write("\n]}\n")


def _html_cell(out: Writer, tag: str, text: str, block: Merge, cells: Sequence[tuple[int, int]]) -> None:
    sizes = {"rowspan": block.bottom - block.top + 1, "colspan": block.right - block.left + 1}
    attributes = "".join(f' {name}="{size}"' for name, size in sizes.items() if size > 1)
    out.write(f"<{tag}{attributes}>")
    out.write(_LINE_BREAK.sub("<br>", html.escape(text, quote=False)), *(("cell", *at) for at in cells))
    out.write(f"</{tag}>", *(("delimiter", *at) for at in cells))


def _html_header(table: Table, out: Writer) -> None:
    """Writes the header with one row for each level. A column's header span is the innermost level of its path."""
    nested = table.header_paths or [(text,) for text in table.header]
    paths = [tuple(filter(None, path)) or ("",) for path in nested]
    depth = max(map(len, paths))
    for level in range(depth):
        out.write("<tr>")
        # Neighbours share a cell only above their innermost level.
        groups = [path[: level + 1] if len(path) > level + 1 else at for at, path in enumerate(paths)]
        for _, members in groupby(range(len(paths)), key=groups.__getitem__):
            columns = list(members)
            path = paths[columns[0]]
            if level < len(path):
                innermost = level == len(path) - 1
                block = Merge(level, columns[0], depth - 1 if innermost else level, columns[-1])
                _html_cell(out, "th", path[level], block, [(HEADER, columns[0])] if innermost else [])
        out.write("</tr>\n")


def _covered(block: Merge) -> list[tuple[int, int]]:
    return list(product(range(block.top, block.bottom + 1), range(block.left, block.right + 1)))


def _html(table: Table, out: Writer) -> None:
    blocks = {at: merge for merge in table.merges for at in _covered(merge)}
    out.write("<table>\n")
    _html_header(table, out)
    for row, cells in enumerate(table.rows):
        out.write("<tr>")
        for column, text in enumerate(cells):
            block = blocks.get((row, column), Merge(row, column, row, column))
            if (block.top, block.left) == (row, column):
                _html_cell(out, "td", text, block, _covered(block))
        out.write("</tr>\n")
    out.write("</table>\n")


FORMATS: dict[str, Callable[[Table, Writer], None]] = {
    "markdown": _markdown,
    "pipes": _pipes,
    "csv": _csv,
    "html": _html,
    "json": _json,
}


def render(table: Table, format: str = "markdown") -> Marked:
    """Writes the table as text that ends in a line break. The title is left to the prompt."""
    check_choice("format", format, FORMATS)
    out = Writer()
    FORMATS[format](table, out)
    return out.finish()
