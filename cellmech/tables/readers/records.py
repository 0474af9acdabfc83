"""JSON and JSON Lines: records, lists of cells, or a header with its rows."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from cellmech.errors import InputError
from cellmech.tables.names import quoted
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import find_header
from cellmech.tables.readers.layout import to_table
from cellmech.tables.readers.limits import (
    MAX_MARKUP,
    MAX_NESTING,
    MAX_ROWS,
    check_cells,
    check_limit,
    check_nesting,
)
from cellmech.tables.readers.text import read_text
from cellmech.tables.table import Table

_SHAPES = 'Save a list of records, a list of lists, or {"header": [...], "rows": [[...]]}.'
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Number(str):
    """A number as it was typed, so that 1.50 and 1e3 stay that way."""

    __slots__ = ()


def read(path: Path, encoding: str | None = None, header_row: int | None = None) -> Table:
    text = read_text(path, encoding)
    check_limit(sum(map(text.count, ",[{")), MAX_MARKUP, "commas and brackets")
    data = _parse(text) if path.suffix.lower() == ".json" else _parse_lines(text)
    if data and _is_list_of(data, list):
        return _from_lists(data, header_row)
    if header_row is not None:
        raise InputError("--header-row applies only to JSON that is a list of lists. Leave it out.")
    if _is_list_of(data, dict) and any(data):
        return _from_records(data)
    if isinstance(data, dict) and isinstance(data.get("header"), list) and _is_list_of(data.get("rows"), list):
        return _from_header_and_rows(data)
    raise InputError(f"This JSON does not have the shape of a table. {_SHAPES}")


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise InputError(f"An object has the key {quoted(name)} twice, so one value is lost. Rename one.")
    return record


_DECODER = json.JSONDecoder(
    parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_unique_keys
)


def _parse(text: str, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        check_nesting(MAX_NESTING + 1)
    except json.JSONDecodeError as error:
        remedy = "Correct it, or name the file .jsonl for one record a line and .json otherwise."
        line = first_line + error.lineno - 1
        raise InputError(f"Line {line}, column {error.colno} is not JSON ({error.msg}). {remedy}") from None


def _parse_lines(text: str) -> list[Any]:
    check_limit(text.count("\n"), MAX_ROWS, "lines")
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    return [_parse(line, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _from_lists(lists: list[list[Any]], header_row: int | None) -> Table:
    grid = Grid()
    for row, cells in enumerate(lists):
        grid.put_row(row, map(_cell, cells))
    return to_table(grid, find_header(grid, header_row))


def _from_records(records: list[dict[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for record in records for name in record))
    check_cells(len(names) * (len(records) + 1))
    rows = [[_cell(record.get(name)) for name in names] for record in records]
    return Table([_cell(name) for name in names], rows)


def _from_header_and_rows(data: dict[str, Any]) -> Table:
    """Takes the cells exactly as given, blank rows and spaces too, so that a printed table reads back the same."""
    header, rows = data["header"], data["rows"]
    check_cells(len(header) * (len(rows) + 1))
    if not header:
        raise InputError('"header" is empty. List the names of the columns in it.')
    for number, row in enumerate(rows, 1):
        if len(row) != len(header):
            raise InputError(f"Row {number} has {len(row)} cells, but the header has {len(header)}. Make them agree.")
    body = [[_cell(value) for value in row] for row in rows]
    return Table([_cell(name) for name in header], body, title=_cell(data.get("title")))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = str(value) if isinstance(value, str) else _as_json(value, depth=1)
    if _SURROGATE.search(text):
        raise InputError(f"{quoted(text)} holds half of a surrogate pair. Correct its \\u escape.")
    return text


def _as_json(value: Any, depth: int) -> str:
    """Writes a value as JSON. `json.dumps` would put quotes around the numbers that are kept as text."""
    check_nesting(depth)
    if isinstance(value, list):
        return "[" + ", ".join(_as_json(item, depth + 1) for item in value) + "]"
    if isinstance(value, dict):
        fields = (f"{_as_json(name, depth)}: {_as_json(item, depth + 1)}" for name, item in value.items())
        return "{" + ", ".join(fields) + "}"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
