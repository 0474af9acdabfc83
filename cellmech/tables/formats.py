"""Tables as text. Each format labels `("cell", row, column)` and the `("delimiter", row, column)` that
closes that cell, with `HEADER` as the header's row. A cell's span holds its escaped text, without quotes.
"""

import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, product

from cellmech.errors import InputError
from cellmech.hashing import digest
from cellmech.tables.marked import HEADER, Marked, Writer
from cellmech.tables.marker import Marker
from cellmech.tables.table import Merge, Table

_LINE_BREAK = re.compile(r"\r\n|\r|\n")


def _lines(table: Table) -> Iterator[tuple[int, Sequence[str]]]:
    return enumerate((table.header, *table.rows), start=HEADER)


def escape_pipes(text: str) -> str:
    return _LINE_BREAK.sub("<br>", text.replace("\\", "\\\\").replace("|", "\\|"))


def escape_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _markdown(table: Table, out: Writer) -> None:
    for row, cells in _lines(table):
        out.write("|", ("opening", row))
        for column, text in enumerate(cells):
            out.write(" ")
            out.write(escape_pipes(text), ("cell", row, column))
            out.write(" ")
            out.write("|", ("delimiter", row, column))
        out.write("\n")
        if row == HEADER:
            out.write("|" + " --- |" * len(cells) + "\n")


def _pipes(table: Table, out: Writer) -> None:
    for row, cells in _lines(table):
        for column, text in enumerate(cells):
            last = column == len(cells) - 1
            out.write(escape_pipes(text), ("cell", row, column))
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
            out.write(escape_json(text), ("cell", row, column))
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


def _numbered(size: int) -> Table:
    header, *rows = [[f"r{row}c{column}" for column in range(size)] for row in range(size + 1)]
    return Table(header, rows)


SAMPLES = (
    Table(("name", "city", "note"), (("Ada", "Lyon", "late"), ("Omar", "Quito", """a|b, "c" <d> & 'e'\n\\"""))),
    _numbered(24),
)
"""The tables by which a format of the user's own is checked, and told from another. Stored digests rest on them."""


@dataclass(frozen=True)
class Format:
    """A table format of your own, for any `format=`.

    `write(table, out)` writes any table from left to right with `out.header(column)`, `out.cell(row, column)`,
    `out.delimiter(text)` and `out.text(text)`. The first two write the table's own text, through `escape` if there
    is one, and mark where it lies.
    """

    name: str
    write: Callable[[Table, Marker], object] = field(repr=False, hash=False)
    escape: Callable[[str], str] | None = field(default=None, repr=False, hash=False)
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and callable(self.write)):
            raise InputError("A format takes a name and then a function, as in cm.Format('records', write).")
        if self.name in FORMATS:
            raise InputError(f"{self.name!r} is a built-in format; give yours another name.")
        try:
            written = [self._written(table) for table in SAMPLES]
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The format {self.name!r} failed on a sample table with {error!r}. Its function must take "
                "(table, out), and write any table, since demonstrations and rearranged copies are written too."
            ) from error
        object.__setattr__(self, "digest", digest(self.name, [text.whole() for text in written]))

    def _written(self, table: Table) -> Marked:
        marker = Marker(table, self.name, self.escape or str)
        self.write(table, marker)
        return marker.finish()

    def __str__(self) -> str:
        return self.name

    def digested(self) -> dict[str, str]:
        """Identify the format by what it writes, which is the same in every process, as its function is not."""
        return {"format": self.digest}

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "digest": self.digest, "sample": str(render(SAMPLES[0], self))}


def check_format(format: str | Format) -> None:
    """Refuse what is neither the name of a built-in format nor a `Format`."""
    if not isinstance(format, Format) and not (isinstance(format, str) and format in FORMATS):
        raise InputError(f"format cannot be {format!r}. Choose from {', '.join(FORMATS)}, or make a cm.Format.")


def render(table: Table, format: str | Format = "markdown") -> Marked:
    """Writes the table as text that ends in a line break. The title is left to the prompt."""
    check_format(format)
    return _rendered(table, format)


# One table is often written for many questions.
@lru_cache(maxsize=16)
def _rendered(table: Table, format: str | Format) -> Marked:
    if isinstance(format, Format):
        return format._written(table)
    out = Writer()
    FORMATS[format](table, out)
    return out.finish()
