"""Find the rows of a grid that make up its header. Where two readings are likely, ask."""

from bisect import bisect_left, bisect_right

from cellmech.errors import InputError
from cellmech.tables.names import quoted
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.limits import MAX_HEADER_LEVELS, check_limit
from cellmech.tables.table import Merge

_REMEDY = "Pass --header-row with the number of the row that names the columns"


def find_header(grid: Grid, header_row: int | None) -> list[int]:
    """Finds the header's rows, outermost level first. All that lies above them is the title."""
    rows = grid.filled_rows()
    if not rows:
        raise InputError("It holds no cells. Check that the table was saved.")
    if header_row is not None and header_row - 1 not in rows:
        raise InputError(f"Row {header_row} is blank or past the end. {_REMEDY}.")
    start = _title_length(grid, rows) if header_row is None else rows.index(header_row - 1)
    rows = rows[start:]
    columns = grid.filled_columns(rows)
    header = rows[:1]
    for row in rows[1:]:
        if not _continues_header(grid, header[-1], row, columns):
            break
        header.append(row)
        check_limit(len(header), MAX_HEADER_LEVELS, "header rows")
    if header_row is None and header[0] not in grid.marked_headers:
        _check_is_header(grid, header, columns)
    return header


def _title_length(grid: Grid, rows: list[int]) -> int:
    """Counts the rows that are lines of a title: those at the top that hold a single text."""
    first_wide = next((index for index, row in enumerate(rows) if len(grid.blocks(row)) > 1), None)
    if not first_wide:
        return 0
    last = rows[first_wide - 1]
    (line,) = grid.blocks(last)
    columns = grid.filled_columns(rows[first_wide:])
    if _covered(line, columns) == columns:
        return first_wide
    if last in grid.marked_headers or (len(columns) == 2 and line.left == columns[1]):
        return first_wide - 1  # A header with an empty corner, as pandas writes one.
    if rows[first_wide] > last + 1:
        return first_wide
    # A text further right may be a heading over some of the columns, which `_check_is_header` settles.
    return first_wide if line.left <= columns[0] else first_wide - 1


def _continues_header(grid: Grid, above: int, row: int, columns: list[int]) -> bool:
    if any(block.bottom >= row for block in grid.blocks(above)):
        return True
    if above in grid.marked_headers:
        is_section_label = _covered(grid.blocks(row)[0], columns) == columns
        return row in grid.marked_headers and not is_section_label
    spans = [_covered(block, columns) for block in grid.blocks(above)]
    groups = [span for span in spans if len(span) > 1]
    # Sub-headers split every group, and leave alone the columns that are already named.
    return (
        bool(groups)
        and all(grid.block(row, group[0]).right < group[-1] and grid.text(row, group[-1]) for group in groups)
        and not any(grid.text(row, span[0]) for span in spans if len(span) == 1)
    )


def _covered(block: Merge, columns: list[int]) -> list[int]:
    return columns[bisect_left(columns, block.left) : bisect_right(columns, block.right)]


def _check_is_header(grid: Grid, header: list[int], columns: list[int]) -> None:
    first, last = header[0], header[-1]
    remedy = f"{_REMEDY} (--header-row {first + 1} keeps this one)."
    for column in columns[1:]:
        if not any(grid.text(row, column) for row in header):
            raise InputError(
                f"Row {first + 1} gives column {column + 1} no name, so it may not be the header. {remedy}"
            )
    for block in grid.blocks(last):
        if len(_covered(block, columns)) > 1:
            name = quoted(grid.text(last, block.left))
            raise InputError(f"{name} spans columns, so the row below may be a header too. {remedy}")
