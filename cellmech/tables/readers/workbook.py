"""One sheet of an xlsx workbook."""

import io
from pathlib import Path
from zipfile import ZipFile

from openpyxl.utils.cell import get_column_letter

from cellmech.errors import InputError
from cellmech.tables.readers.choice import choose
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import check_is_no_first_row, find_header
from cellmech.tables.readers.layout import to_table
from cellmech.tables.readers.limits import MAX_MARKUP, MAX_UNPACKED_BYTES, check_limit
from cellmech.tables.readers.text import read_bytes
from cellmech.tables.readers.xlsx import Book, Cell, Sheet
from cellmech.tables.table import Merge, Table


def read(path: Path, sheet: str | int | None = None, header_row: int | None = None) -> Table:
    content = io.BytesIO(read_bytes(path))
    try:
        with ZipFile(content) as archive:
            _check_unpacked_size(archive)
            book = Book(archive)
            grid = _grid(book, _choose_sheet(book, sheet))
    except InputError:
        raise
    except Exception as error:  # A damaged part raises whatever zipfile, zlib or the XML parser does.
        raise InputError(
            "It is damaged, protected by a password, or not an xlsx workbook. "
            "Open it in a spreadsheet and save it as .xlsx or .csv."
        ) from error
    header = find_header(grid, header_row)
    if header_row is None:
        check_is_no_first_row(grid, header)
    return to_table(grid, header)


def _check_unpacked_size(archive: ZipFile) -> None:
    # zipfile never returns more of a part than its entry declares.
    check_limit(sum(part.file_size for part in archive.infolist()), MAX_UNPACKED_BYTES, "bytes unpacked")
    tags = 0
    for part in archive.infolist():
        with archive.open(part) as stream:
            while chunk := stream.read(2**20):
                tags += chunk.count(b"<")
                check_limit(tags, MAX_MARKUP, "tags")


def _choose_sheet(book: Book, wanted: str | int | None) -> Sheet:
    if wanted is None:
        tables = [sheet for sheet in book.sheets if sheet.is_visible and _may_hold_table(book, sheet)]
        if len(tables) == 1:
            return tables[0]
    return book.sheets[choose([sheet.name for sheet in book.sheets], wanted, "sheet")]


def _may_hold_table(book: Book, sheet: Sheet) -> bool:
    """Says whether a sheet has text in several rows and several columns, and so more than a few notes."""
    rows, columns = set(), set()
    for item in book.contents(sheet):
        if isinstance(item, Cell):
            rows.add(item.row)
            columns.add(item.column)
        if len(rows) > 1 and len(columns) > 1:
            return True
    return False


def _grid(book: Book, sheet: Sheet) -> Grid:
    grid, merges, formulas = Grid(), [], []
    for item in book.contents(sheet):
        if isinstance(item, Merge):
            merges.append(item)
            continue
        grid.put(item.row, item.column, item.text)
        if item.is_formula:
            formulas.append(item)
    _refuse_uncalculated(book, formulas)
    for block in merges:
        grid.merge(block)
    return grid


def _refuse_uncalculated(book: Book, formulas: list[Cell]) -> None:
    # XlsxWriter, which pandas uses, saves 0 for every formula and asks the spreadsheet to calculate them.
    are_placeholders = book.asks_for_calculation and all(cell.result == "0" for cell in formulas)
    for cell in formulas:
        if cell.result is None or are_placeholders:
            raise InputError(
                f"The formula in {get_column_letter(cell.column + 1)}{cell.row + 1} has no saved result. "
                "Open the workbook in a spreadsheet and save it again."
            )
