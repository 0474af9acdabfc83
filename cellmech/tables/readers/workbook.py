"""One sheet of an xlsx workbook, streamed by openpyxl."""

import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from cellmech.errors import InputError
from cellmech.tables.readers.cell_format import shown_text
from cellmech.tables.readers.choice import choose
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import find_header
from cellmech.tables.readers.layout import to_table
from cellmech.tables.readers.limits import MAX_FILE_BYTES, MAX_MARKUP, MAX_UNPACKED_BYTES, check_limit
from cellmech.tables.table import Merge, Table


def read(path: Path, sheet: str | int | None = None, header_row: int | None = None) -> Table:
    check_limit(path.stat().st_size, MAX_FILE_BYTES, "bytes")
    archive = io.BytesIO(path.read_bytes())
    try:
        _check_unpacked_size(archive)
        with warnings.catch_warnings():
            # openpyxl warns of the styles and extensions that it would lose on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            with closing(load_workbook(archive, read_only=True, keep_links=False)) as book:
                grid = _grid(_choose_sheet(book.worksheets, sheet))
    except InputError:
        raise
    except Exception as error:  # A damaged part raises whatever zipfile, zlib or the XML parser does.
        raise InputError(
            "It is damaged, protected by a password, or not an xlsx workbook. "
            "Open it in a spreadsheet and save it as .xlsx or .csv."
        ) from error
    return to_table(grid, find_header(grid, header_row))


def _check_unpacked_size(archive: io.BytesIO) -> None:
    with ZipFile(archive) as parts:
        # zipfile never returns more of a part than its entry declares.
        check_limit(sum(part.file_size for part in parts.infolist()), MAX_UNPACKED_BYTES, "bytes unpacked")
        tags = 0
        for part in parts.infolist():
            with parts.open(part) as stream:
                while chunk := stream.read(2**20):
                    tags += chunk.count(b"<")
                    check_limit(tags, MAX_MARKUP, "tags")


class _SheetParser(WorkSheetParser):
    """The parser behind openpyxl's two public modes, neither of which will do.

    The normal one expands every merged range before its size can be checked. The read-only one leaves out
    merges, and cannot tell an empty cell from a formula that was never calculated.
    """

    def __init__(self, sheet: ReadOnlyWorksheet) -> None:
        book = sheet.parent
        super().__init__(
            sheet._get_source(),
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        self.sheet = sheet

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        # The type "str" with no value is a formula whose result is the empty text.
        if cell["value"] is None and cell["data_type"] != "str" and element.find(FORMULA_TAG) is not None:
            cell.update(value="=", data_type="f")
        return cell

    def filled_cells(self) -> Iterator[ReadOnlyCell]:
        for _, cells in self.parse():
            yield from (ReadOnlyCell(self.sheet, **cell) for cell in cells if cell["value"] is not None)


def _choose_sheet(sheets: list[ReadOnlyWorksheet], wanted: str | int | None) -> ReadOnlyWorksheet:
    if wanted is None:
        tables = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _may_hold_table(sheet)]
        if len(tables) == 1:
            return tables[0]
    return sheets[choose([sheet.title for sheet in sheets], wanted, "sheet")]


def _may_hold_table(sheet: ReadOnlyWorksheet) -> bool:
    """Says whether a sheet has text in several rows and several columns, and so more than a few notes."""
    rows, columns = set(), set()
    for cell in _SheetParser(sheet).filled_cells():
        rows.add(cell.row)
        columns.add(cell.column)
        if len(rows) > 1 and len(columns) > 1:
            return True
    return False


def _grid(sheet: ReadOnlyWorksheet) -> Grid:
    grid, parser = Grid(), _SheetParser(sheet)
    for cell in parser.filled_cells():
        if cell.data_type == "f":
            raise InputError(
                f"The formula in {cell.coordinate} has no saved result. "
                "Open the workbook in a spreadsheet and save it again."
            )
        grid.put(cell.row - 1, cell.column - 1, shown_text(cell.value, cell.number_format))
    for block in parser.merged_cells.mergeCell if parser.merged_cells else ():
        grid.merge(Merge(block.min_row - 1, block.min_col - 1, block.max_row - 1, block.max_col - 1))
    return grid
