"""One of HiTab's raw tables: a grid of text, its merged regions and two header trees."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cellmech.tables.table import Merge, Table, join_path
from cellmech.tasks.benchmarks import files
from cellmech.tasks.benchmarks.blocks import Cell, block_origins, cells_of, uniform_blocks

_BOUNDS = ("first_row", "first_column", "last_row", "last_column")


@dataclass(frozen=True)
class _Sheet:
    """The grid as upstream has it. Its first `stub_width` columns hold the row headers."""

    texts: list[list[str]]
    header_height: int
    stub_width: int
    origins: dict[Cell, Cell]

    def origin(self, cell: Cell) -> Cell:
        return self.origins.get(cell, cell)

    def text(self, cell: Cell) -> str:
        row, column = self.origin(cell)
        return self.texts[row][column]

    def labels(self, cells: list[Cell]) -> list[str]:
        """Lists the text of the cells that have any, counting a merged region once."""
        return [text for text in map(self.text, dict.fromkeys(map(self.origin, cells))) if text.strip()]


def read_hitab_table(path: Path) -> Table:
    record = files.read_json(path)
    texts = record.get("texts", _is_rectangle, "rows of strings, all of one length")
    height, width = len(texts), len(texts[0])
    # Upstream counts the root of the header tree as a row.
    header_height = _integer(record, "top_header_rows_num", 1, height) - 1
    stub_width = max(_integer(record, "left_header_columns_num", 0, width), 1)
    regions = _regions(record, texts, header_height)
    sheet = _Sheet(texts, header_height, stub_width, block_origins(regions))
    above = _tree_cells(record, "top_root", sheet, axis=1)
    beside = _tree_cells(record, "left_root", sheet, axis=0)

    corner = sheet.labels([(row, column) for column in range(stub_width) for row in range(header_height)])
    value_columns = range(stub_width, width)
    paths = [corner, *(_column_path(sheet, column, above[column]) for column in value_columns)]
    rows = []
    for row in range(header_height, height):
        values = [sheet.text((row, column)) for column in value_columns]
        rows.append([_row_header(sheet, row, beside[row]), *values])
    return Table(
        [join_path(levels) for levels in paths],
        rows,
        title=record.get("title", files.is_text, "a string"),
        header_paths=paths if any(len(levels) > 1 for levels in paths) else (),
        merges=uniform_blocks(rows, _body_blocks(sheet, regions)),
    )


def _column_path(sheet: _Sheet, column: int, tree_cells: list[Cell]) -> list[str]:
    # The tree supplies a parent that was never merged over this column.
    parents = {cell[0]: cell for cell in tree_cells}
    cells = [(row, column) for row in range(sheet.header_height)]
    return sheet.labels([cell if sheet.text(cell).strip() else parents.get(cell[0], cell) for cell in cells])


def _row_header(sheet: _Sheet, row: int, tree_cells: list[Cell]) -> str:
    """Names a row by the levels that only the tree gives it, and then by those in its header columns.

    A level that stands in one of the row's data columns stays there, unless the row has no other name.
    """
    in_row = [sheet.origin((row, column)) for column in range(len(sheet.texts[row]))]
    inherited = [cell for cell in tree_cells if sheet.origin(cell) not in in_row]
    return join_path(sheet.labels(inherited + in_row[: sheet.stub_width]) or sheet.labels(tree_cells))


def _body_blocks(sheet: _Sheet, regions: list[Merge]) -> Iterator[Merge]:
    """Finds where the body's regions fall once the header columns have become one."""
    for region in regions:
        top, bottom = region.top - sheet.header_height, region.bottom - sheet.header_height
        left, right = (max(column - sheet.stub_width + 1, 0) for column in (region.left, region.right))
        if top >= 0:
            yield Merge(top, left, bottom, right)
            if left == 0:
                # Second choice, for when the key cell has gained levels and no longer equals the rest.
                yield Merge(top, 1, bottom, right)


def _regions(record: files.Record, texts: list[list[str]], header_height: int) -> list[Merge]:
    """Reads the merged regions, clipped to the grid, less any that would hide text or overlap another."""
    expected = f"a list of objects with the integers {', '.join(_BOUNDS)}"
    regions = []
    taken: set[Cell] = set()
    for bounds in record.get("merged_regions", files.list_of(_is_region), expected):
        top, left, bottom, right = (bounds[name] for name in _BOUNDS)
        # The corner's heading often reaches down beside a row of units, but is not that row's name.
        last_row = (header_height if top < header_height else len(texts)) - 1
        region = Merge(top, left, min(bottom, last_row), min(right, len(texts[0]) - 1))
        cells = cells_of(region)
        if cells and taken.isdisjoint(cells) and all(texts[r][c] in ("", texts[top][left]) for r, c in cells):
            regions.append(region)
            taken.update(cells)
    return regions


def _tree_cells(record: files.Record, name: str, sheet: _Sheet, axis: int) -> dict[int, list[Cell]]:
    """Lists, for each row (axis 0) or column (axis 1), its nodes and their ancestors, outermost first."""
    expected = "a tree whose nodes have 'children', and a 'row_index' and 'column_index' within 'texts'"
    rows, columns = range(len(sheet.texts)), range(len(sheet.texts[0]))
    cells: dict[int, list[Cell]] = defaultdict(list)

    def visit(node: Any, ancestors: list[Cell]) -> None:
        if not isinstance(node, dict) or not isinstance(node.get("children"), list):
            raise record.error(name, expected)
        for child in node["children"]:
            match child:
                case {"row_index": int(row), "column_index": int(column)} if row in rows and column in columns:
                    path = [*ancestors, (row, column)]
                    cells[path[-1][axis]] += path
                    visit(child, path)
                case _:
                    raise record.error(name, expected)

    visit(record.fields.get(name), [])
    return cells


def _integer(record: files.Record, name: str, low: int, high: int) -> int:
    expected = f"an integer from {low} to {high}"
    return record.get(name, lambda value: type(value) is int and low <= value <= high, expected)


def _is_rectangle(value: Any) -> bool:
    return files.is_grid(value) and len({len(row) for row in value}) == 1 and bool(value[0])


def _is_region(value: Any) -> bool:
    return isinstance(value, dict) and all(type(value.get(key)) is int and value[key] >= 0 for key in _BOUNDS)
