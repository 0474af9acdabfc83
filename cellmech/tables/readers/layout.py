"""Make a table of a grid: a title, a header and a body, without the blank rows and columns."""

from bisect import bisect_left, bisect_right

from cellmech.tables.readers.grid import Grid
from cellmech.tables.table import Merge, Table, join_path


def to_table(grid: Grid, header: list[int]) -> Table:
    """Makes a table of a grid. `header` holds the grid's header rows, from `find_header`."""
    rows = grid.filled_rows()
    body = [row for row in rows if row > header[-1]]
    columns = grid.filled_columns(header + body)
    paths = [_header_path(grid, header, column) for column in columns]
    return Table(
        header=[join_path(path) for path in paths],
        rows=[[grid.text(row, column) for column in columns] for row in body],
        title=_title(grid, [row for row in rows if row < header[0]]),
        header_paths=paths if any(len(path) > 1 for path in paths) else (),
        merges=_body_merges(grid, body, columns),
    )


def _header_path(grid: Grid, header: list[int], column: int) -> list[str]:
    levels = {grid.block(row, column): grid.text(row, column) for row in header}
    return [text for text in levels.values() if text]


def _title(grid: Grid, rows: list[int]) -> str:
    blocks = dict.fromkeys(block for row in rows for block in grid.blocks(row))
    return " ".join(filter(None, [grid.title, *(grid.text(block.top, block.left) for block in blocks)]))


def _body_merges(grid: Grid, body: list[int], columns: list[int]) -> list[Merge]:
    """Renumbers the grid's merges for the rows and columns that were kept."""
    merges = []
    for top, left, bottom, right in grid.merges():
        rows = range(bisect_left(body, top), bisect_right(body, bottom))
        kept = range(bisect_left(columns, left), bisect_right(columns, right))
        if len(rows) * len(kept) > 1:
            merges.append(Merge(rows[0], kept[0], rows[-1], kept[-1]))
    return merges
