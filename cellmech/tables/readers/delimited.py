"""CSV, TSV and their relatives. The standard library parses them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cellmech.errors import InputError
from cellmech.tables.readers.delimiter import find_delimiter
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import check_is_no_first_row, find_header
from cellmech.tables.readers.kinds import is_amount, stands_out
from cellmech.tables.readers.layout import to_table
from cellmech.tables.readers.text import read_text
from cellmech.tables.table import Table

# A cell in quotes that it does not need, or a ditto mark.
_NEEDLESS_QUOTES = re.compile(r'(?:(?:^|\t)"[^"\t\n,]+"|\t")(?=\t|$)', re.MULTILINE)
_WRAPPING = re.compile(r"sep=.?|```[a-z]*|\(\d+ rows?( affected)?\)|\d+ rows? in set.*")
_TSV_ESCAPE = re.compile(r"\\[np\\]")
_RULE = re.compile("[-=+:_~ \u2013\u2014\u2500-\u257f]+")
_STROKE = re.compile("[-=_~\u2013\u2014\u2500\u2501\u2550]{3}")
_PIPES = "|\u2502\u2503\u2551"
# Jira and Confluence double the pipes of a header.
_WIKI_HEADER = re.compile(r"^\|\|(?:[^|\n]+\|\|)+(?= *\n\|)", re.MULTILINE)
_GAP = re.compile(r"\S {2,}\S")


def read(path: Path, delimiter: str | None = None, encoding: str | None = None, header_row: int | None = None) -> Table:
    text = read_text(path, encoding)
    named = None if delimiter is None else _one_character(delimiter)
    if named in (None, "|") and (wiki := _WIKI_HEADER.search(text)) and "|" not in text[: wiki.start()]:
        text = text.replace(wiki[0], wiki[0].replace("||", "|"), 1)
    if named is None and path.suffix.lower() in (".tsv", ".tab") and "\t" in text:
        named = "\t"
    delimiter = _one_character(named or find_delimiter(text))
    if delimiter == "\t":
        _refuse_ambiguous_tsv(text)
    grid, widths = _grid(text, delimiter)
    _drop_wrapping(grid)
    _drop_rules(grid, delimiter)
    header = find_header(grid, header_row)
    if header_row is None:
        _refuse_comment_as_header(grid, header[0])
        if named is None and delimiter != "\t":
            _refuse_aligned_columns(grid, header[0], delimiter)
            _refuse_cut_numbers(text, delimiter)
            _refuse_lines_of_text(grid, header[0], widths, delimiter, text)
        check_is_no_first_row(grid, header)
    _refuse_long_rows(grid, header[0], widths[header[0]], delimiter)
    return to_table(grid, header)


def _one_character(delimiter: str) -> str:
    if delimiter in ("tab", "\\t"):  # A real tab is hard to type in a shell.
        return "\t"
    if len(delimiter) != 1 or delimiter in '"\\\r\n':
        raise InputError(f"{delimiter!r} cannot separate cells. Pass --delimiter one character, or 'tab'.")
    return delimiter


def _grid(text: str, delimiter: str) -> tuple[Grid, list[int]]:
    """Parses a file, and counts each row's cells.

    A backslash escapes a quote if the whole file can be read so, and a delimiter if only that makes the rows even.
    """
    if '\\"' in text:
        with suppress(InputError):
            return _fill(_parse_escaped(text, delimiter))
    grid, widths = _fill(_parse(text, delimiter, escape=None))
    if f"\\{delimiter}" in text and not _are_even(widths):
        with suppress(InputError):
            escaped = _fill(_parse_escaped(text, delimiter))
            if _are_even(escaped[1]):
                return escaped
    return grid, widths


def _are_even(widths: list[int]) -> bool:
    return len(set(widths) - {0}) == 1


def _parse_escaped(text: str, delimiter: str) -> Iterator[list[str]]:
    # Before anything else a backslash is text, as in a Windows path.
    guarded = re.sub(r"\\(.?)", lambda pair: pair[0] if pair[1] in ('"', "\\", delimiter) else f"\\{pair[0]}", text)
    return _parse(guarded, delimiter, escape="\\")


def _fill(rows: Iterator[list[str]]) -> tuple[Grid, list[int]]:
    grid, widths = Grid(), []
    for row, cells in enumerate(rows):
        grid.put_row(row, cells)
        widths.append(len(cells))
    return grid, widths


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
    """Removes Excel's separator hint, a pasted code fence and a database's count of rows, which are no part of it."""
    rows = grid.filled_rows()
    for row in {*rows[:1], *rows[-1:]}:
        if len(grid.rows[row]) == 1 and _WRAPPING.fullmatch(grid.text(row, 0)):
            del grid.rows[row]


def _drop_rules(grid: Grid, delimiter: str) -> None:
    """Removes the lines that Markdown and database shells draw. Without pipes, only one at the top is a rule."""
    rows = grid.filled_rows()
    top = next((index for index, row in enumerate(rows) if len(grid.rows[row]) > 1), 0)  # Below any title.
    for row in rows if delimiter in _PIPES else rows[: top + 2]:
        cells = grid.rows[row].values()
        is_markdown_rule = delimiter == "|" and row in rows[top + 1 : top + 2]  # One hyphen is enough there.
        if all(map(_RULE.fullmatch, cells)) and (is_markdown_rule or any(map(_STROKE.search, cells))):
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


def _refuse_aligned_columns(grid: Grid, header: int, delimiter: str) -> None:
    """Refuses a file in which runs of spaces line up the columns, so that the delimiter is likely part of a cell."""
    if all(any(map(_GAP.search, cells.values())) for row, cells in grid.rows.items() if row >= header):
        raise InputError(
            f"Spaces seem to line up its columns. Save it with commas or tabs between them, "
            f"or pass --delimiter {delimiter!r} if that separates them."
        )


def _refuse_comment_as_header(grid: Grid, header: int) -> None:
    """Refuses a comment that holds the delimiter, where a line further down names the columns of figures."""
    if not grid.text(header, 0).startswith(("# ", "##", "//")):
        return
    rows = [row for row in grid.filled_rows() if row > header and not grid.text(row, 0).startswith(("#", "//"))]
    for column, name in grid.rows[rows[0]].items() if rows else ():
        if stands_out(name, (grid.text(row, column) for row in rows[1:])):
            raise InputError(
                f"Row {header + 1} may be a comment. Pass --header-row {rows[0] + 1} if it is, "
                f"or --header-row {header + 1} if it names the columns."
            )


def _refuse_cut_numbers(text: str, delimiter: str) -> None:
    """Refuses what may be one column of numbers with commas, under a name such as "Price, EUR"."""
    name, *lines = filter(str.strip, text.split("\n"))
    is_one_name = delimiter == "," and name.count(",") == name.count(", ") == 1
    if is_one_name and lines and all(re.search(r"\d,\d", line) for line in lines):
        raise InputError(
            "Its commas may separate two columns, or lie inside the numbers of one. "
            "Pass --delimiter ',' for two, or --delimiter tab to keep each line whole."
        )


def _refuse_lines_of_text(grid: Grid, header: int, widths: list[int], delimiter: str, text: str) -> None:
    """Refuses what may be one column, whose name would pass for a title and whose first cell for the header."""
    above = max((row for row in grid.filled_rows() if row < header), default=None)
    if above is None or widths[above] > 1:
        return
    if f'"{delimiter}' in text or f'{delimiter}"' in text:  # Quoted cells show that the delimiter is one.
        return
    names, body = grid.rows[header], [row for row in grid.filled_rows() if row > header]
    is_prose = delimiter != "|" and f"{delimiter} " in text.split("\n", header + 1)[header]
    for column, name in names.items():
        cells = [grid.text(row, column) for row in body]
        if stands_out(name, cells) and (not is_prose or all(map(is_amount, filter(None, cells)))):
            return
    cuts_number = any(name[-1].isdecimal() and grid.text(header, at + 1)[:1].isdecimal() for at, name in names.items())
    is_set_apart = above < header - 1
    is_wide_and_even = widths[header] > 2 and all(widths[row] == widths[header] for row in body)
    is_phrase = " " in grid.text(above, 0)
    is_like_cells = any(name[0].isdecimal() for name in names.values())  # Such as a street address.
    if is_prose or cuts_number or not (is_set_apart or (is_wide_and_even and is_phrase and not is_like_cells)):
        raise InputError(
            f"Row {above + 1} may be a title, or the header of one column whose cells hold {delimiter!r}. "
            f"Pass --header-row {header + 1} for a title, or --delimiter tab to keep each line whole."
        )


def _refuse_long_rows(grid: Grid, header: int, width: int, delimiter: str) -> None:
    for row in grid.filled_rows():
        if row > header and (cells := max(grid.rows[row]) + 1) > width:
            raise InputError(
                f"Row {row + 1} has {cells} cells, but the header in row {header + 1} has {width}. "
                f"Quote any cell that holds {delimiter!r}, or pass --delimiter or --header-row."
            )
