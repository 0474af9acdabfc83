"""CSV, TSV and their relatives. CleverCSV sniffs the dialect, and the standard library parses."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from clevercsv import Detector

from cellmech.errors import InputError
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import find_header
from cellmech.tables.readers.layout import to_table
from cellmech.tables.readers.text import read_text
from cellmech.tables.table import Table

_DELIMITERS = ",;\t|#"
_SAMPLE_CHARACTERS = 16_000
_ROWS_COMPARED = 200
# A cell in quotes that it does not need, or a ditto mark.
_NEEDLESS_QUOTES = re.compile(r'(?:(?:^|\t)"[^"\t\n,]+"|\t")(?=\t|$)', re.MULTILINE)
_WRAPPING = re.compile("sep=.?|```[a-z]*")
_TSV_ESCAPE = re.compile(r"\\[np\\]")


def read(path: Path, delimiter: str | None = None, encoding: str | None = None, header_row: int | None = None) -> Table:
    text = read_text(path, encoding)
    if not text.strip():
        raise InputError("It is empty. Check that the table was saved.")
    named = _one_character(delimiter)
    if named is None and path.suffix.lower() in (".tsv", ".tab") and "\t" in text:
        named = "\t"
    delimiter, escape = _dialect(text, named)
    if delimiter == "\t":
        _refuse_ambiguous_tsv(text)
    grid, widths = Grid(), []
    for row, cells in enumerate(_parse(text, delimiter, escape)):
        grid.put_row(row, cells)
        widths.append(len(cells))
    _drop_wrapping(grid)
    if named is None and delimiter != "\t":
        first = next((row for row in grid.filled_rows() if widths[row] > 1), 0)
        # With a blank row under it, the first row may be a title that happens to hold the delimiter.
        _refuse_rival_delimiter(text, delimiter, first + (first + 1 not in grid.rows))
    header = find_header(grid, header_row)
    _refuse_long_rows(grid, header[0], widths[header[0]], delimiter)
    return to_table(grid, header)


def _one_character(delimiter: str | None) -> str | None:
    if delimiter in ("tab", "\\t"):  # A real tab is hard to type in a shell.
        return "\t"
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\\\r\n'):
        raise InputError(f"{delimiter!r} cannot separate cells. Pass --delimiter one character, or 'tab'.")
    return delimiter


def _dialect(text: str, delimiter: str | None) -> tuple[str, str | None]:
    """Finds the delimiter, and the escape character if there is one."""
    sample = text[:_SAMPLE_CHARACTERS]
    sniffed = Detector().detect(sample, delimiters=delimiter or _DELIMITERS, method="consistency")
    delimiter = delimiter or (sniffed.delimiter if sniffed else None)
    if not delimiter:
        raise InputError("It is unclear what separates its columns. Name the character with --delimiter.")
    # The sniffer may also propose other quotes and escapes, which would drop the apostrophe from 'tis.
    escaped = sniffed is not None and sniffed.escapechar == "\\" and sniffed.quotechar == '"'
    escaped = escaped and '\\"' in sample  # A backslash before a delimiter is more often a Windows path.
    return delimiter, "\\" if escaped else None


def _parse(text: str, delimiter: str, escape: str | None) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, escapechar=escape, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"A cell from line {line} on exceeds the limit of {csv.field_size_limit():,} characters. "
                "Close its quote, or shorten it."
            ) from None
        raise InputError(
            f"The row at line {line} has a quote that is unclosed, escaped with a backslash, or only part of "
            'a cell. Put the whole cell in quotes and double those inside (""), '
            f"or pass --delimiter if it is not {delimiter!r}."
        ) from None


def _drop_wrapping(grid: Grid) -> None:
    """Removes Excel's separator hint and a pasted code fence, which are neither a title nor a row."""
    rows = grid.filled_rows()
    for row in {*rows[:1], *rows[-1:]}:
        if len(grid.rows[row]) == 1 and _WRAPPING.fullmatch(grid.text(row, 0)):
            del grid.rows[row]


def _refuse_ambiguous_tsv(text: str) -> None:
    """Refuses a TSV file whose quotes or backslashes can be read in two ways.

    Some programs quote tab-separated cells, and others escape with backslashes and leave quotes alone.
    """
    remedy = "Use a CSV, xlsx or JSON copy of the table."
    escape = _TSV_ESCAPE.search(text)
    if escape and "\\" not in _TSV_ESCAPE.sub("", text):
        line = text.count("\n", 0, escape.start()) + 1
        raise InputError(f"Line {line} has {escape[0]}, which in a TSV may be an escape or text. {remedy}")
    # A program that quotes more than it must also quotes the header.
    quotes = _NEEDLESS_QUOTES.search(text)
    if quotes and '"' not in text.lstrip().partition("\n")[0]:
        line = text.count("\n", 0, quotes.start()) + 1
        raise InputError(f"Line {line} has quotes, which in a TSV may enclose a cell or be text. {remedy}")


def _refuse_rival_delimiter(text: str, delimiter: str, start: int) -> None:
    """Refuses a file that another usual delimiter also cuts into an even table.

    The sniffer names a winner even then.
    """
    for rival in ",;\t".replace(delimiter, ""):
        rows = islice(csv.reader(io.StringIO(text), delimiter=rival), start, start + _ROWS_COMPARED)
        with suppress(csv.Error):
            widths = {len(cells) for cells in rows if cells}
            if len(widths) == 1 and widths != {1}:
                raise InputError(
                    f"Both {delimiter!r} and {rival!r} could separate its columns. Choose with --delimiter."
                )


def _refuse_long_rows(grid: Grid, header: int, width: int, delimiter: str) -> None:
    for row in grid.filled_rows():
        if row > header and (cells := max(grid.rows[row]) + 1) > width:
            raise InputError(
                f"Row {row + 1} has {cells} cells, but the header in row {header + 1} has {width}. "
                f"Quote any cell that holds {delimiter!r}, or pass --delimiter or --header-row."
            )
