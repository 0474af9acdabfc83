"""Find the rows of a grid that make up its header. Where two readings are likely, ask."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from cellmech.errors import InputError
from cellmech.tables.names import quoted
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.kinds import is_amount, is_quantity, stands_out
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
    for index, row in enumerate(rows[1:], 1):
        below = rows[index + 1 :]
        if not (_continues_header(grid, header[-1], row, columns) or _is_level(grid, header[-1], row, below, columns)):
            break
        header.append(row)
        check_limit(len(header), MAX_HEADER_LEVELS, "header rows")
    body = rows[len(header) :]
    if _opens_with_index_names(grid, header, body, columns):
        header.append(body.pop(0))
    if header_row is None and header[0] not in grid.marked_headers:
        _check_is_header(grid, header, columns)
        _check_is_whole_header(grid, header[-1], body, columns)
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
    if len(columns) == 2 and all(grid.blocks(row)[0].left == columns[1] for row in rows[:2]):
        return 0  # The levels of a single column's name, as pandas writes them.
    if last in grid.marked_headers or (len(columns) == 2 and line.left == columns[1]):
        return first_wide - 1  # A header with an empty corner, as pandas writes one.
    if rows[first_wide] > last + 1:
        return first_wide
    # A text further right may be a heading over some of the columns, which `_check_is_header` settles.
    return first_wide if line.left <= columns[0] else first_wide - 1


def _continues_header(grid: Grid, above: int, row: int, columns: list[int]) -> bool:
    if any(block.bottom >= row for block in grid.blocks(above)):
        return _is_beside_tall_name(grid, above, row, columns)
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


def _is_beside_tall_name(grid: Grid, above: int, row: int, columns: list[int]) -> bool:
    """Says whether a row that a header's cell reaches down into is a header too, such as a row of units."""
    own = [block for block in grid.blocks(row) if block.top == row]
    ungrouped = [block for block in own if _covered(grid.block(above, block.left), columns) == _covered(block, columns)]
    if row in grid.marked_headers or not own:
        return True
    if above in grid.marked_headers and ungrouped == own:
        return False
    texts = [grid.text(row, block.left) for block in ungrouped or own]
    # Numbers may name a group's columns. Where a page marks its headers and not these, they must count, as rounds do.
    if not ungrouped and (above not in grid.marked_headers or texts[:2] == ["1", "2"]):
        return True
    return not all(map(is_quantity, texts))


def _is_level(grid: Grid, above: int, row: int, below: list[int], columns: list[int]) -> bool:
    """Says whether a row is a further level of a header as pandas writes one: unmerged, beside an empty corner."""
    if above in grid.marked_headers or not below or grid.text(above, columns[0]) or grid.text(row, columns[0]):
        return False
    if _repeated_columns(grid, above, columns) or _names_figures(grid, row, below, list(grid.rows[row])):
        return True
    return _is_label(grid, below[0], row) and not any(map(is_amount, grid.rows[row].values()))


def _opens_with_index_names(grid: Grid, header: list[int], body: list[int], columns: list[int]) -> bool:
    """Says whether a row follows in which pandas names the key columns, as it does under a nested header."""
    if len(header) < 2 or len(body) < 2 or header[0] in grid.marked_headers:
        return False
    # The corner is empty but for the names of the levels, as in a pivot table, and those are never merged.
    named = [grid.block(row, columns[0]) for row in header if grid.text(row, columns[0])]
    if named and (named[-1].top < header[-1] or any(block.top < block.bottom for block in named)):
        return False
    if not (list(grid.rows[body[0]]) == columns[:1] if named else _is_label(grid, body[0], header[-1])):
        return False
    # Under merged headings, one such row among several labels a section.
    labels = (row for row in body[1:] if list(grid.rows[row]) == columns[:1] or _is_label(grid, row, header[-1]))
    return not grid.merges() or not any(labels)


def _is_label(grid: Grid, row: int, header: int) -> bool:
    """Says whether a row has text only to the left of a header row's names."""
    return max(grid.rows[row]) < min(grid.rows[header])


def _repeated_columns(grid: Grid, row: int, columns: list[int]) -> list[int]:
    """Lists the columns that have the same text as their left neighbour, without being merged with it."""
    repeated = []
    for left, right in pairwise(columns):
        is_merged = grid.block(row, left) == grid.block(row, right)
        if grid.text(row, right) and grid.text(row, right) == grid.text(row, left) and not is_merged:
            repeated.append(right)
    return repeated


def _names_figures(grid: Grid, row: int, below: list[int], columns: list[int]) -> bool:
    return all(stands_out(grid.text(row, column), (grid.text(at, column) for at in below)) for column in columns)


def _names_any_figures(grid: Grid, row: int, below: list[int]) -> bool:
    return any(_names_figures(grid, row, below, [column]) for column in grid.rows[row])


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


def check_is_no_first_row(grid: Grid, header: list[int]) -> None:
    """Refuses figures as the names of columns, right under a lone text that may be a header with blanks."""
    row, above = header[0], header[0] - 1
    body = [at for at in grid.filled_rows() if at > row]
    if len(header) > 1 or len(grid.rows.get(above, ())) != 1 or _names_any_figures(grid, row, body):
        return
    figures = [text for _, text in sorted(grid.rows[row].items()) if is_amount(text)]
    if figures and figures[:2] != ["1", "2"]:  # Rounds and weeks count.
        raise InputError(
            f"Row {row + 1} holds figures, so it may be data under a header in row {above + 1}. {_REMEDY}."
        )


def _check_is_whole_header(grid: Grid, last: int, body: list[int], columns: list[int]) -> None:
    """Refuses a header over a row that looks like its second level."""
    if len(body) > 1 and len(columns) > 1 and _may_be_level(grid, last, body, columns):
        raise InputError(
            f"Row {body[0] + 1} may be a second level of the header. Join the levels in one row, "
            f"or pass --header-row {last + 1} if it is data."
        )


def _may_be_level(grid: Grid, last: int, body: list[int], columns: list[int]) -> bool:
    """Looks for two signs of three: repeated names above, words over figures, and a gap that pandas leaves."""
    first, repeated = body[0], _repeated_columns(grid, last, columns)
    # pandas names the key column in a row of its own, below full rows of levels.
    short = next((at for at, row in enumerate(body[:MAX_HEADER_LEVELS]) if len(grid.rows[row]) < len(columns)), 0)
    is_over_label = short > 0 and list(grid.rows[body[short]]) == columns[:1]
    is_only_gap = not grid.text(first, columns[0]) and all(grid.text(row, columns[0]) for row in body[1:])
    if repeated and (is_only_gap or (is_over_label and short == 1)):
        return True
    if not (repeated or is_over_label or not grid.text(first, columns[0])):
        return False
    return _names_figures(grid, first, body[short if is_over_label else 1 :], repeated or columns[1:])
