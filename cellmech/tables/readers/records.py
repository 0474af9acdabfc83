"""JSON and JSON Lines: records, lists of cells, a header with its rows, and the shapes that pandas writes."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from cellmech.errors import InputError
from cellmech.tables.names import quoted
from cellmech.tables.readers.grid import Grid
from cellmech.tables.readers.header import find_header
from cellmech.tables.readers.kinds import is_amount, is_year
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
from cellmech.tables.table import Table, join_path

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
    if isinstance(data, dict) and (table := _from_pandas(data)):
        return table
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
    if header_row is None and any(isinstance(cell, _Number) and is_amount(cell) for cell in lists[0]):
        raise InputError(
            "The first list holds a number, so it may not be the header. "
            "Put the columns' names first, or pass --header-row 1 to keep this one."
        )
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


def _from_pandas(data: dict[str, Any]) -> Table | None:
    """Reads what `to_json` and `to_dict` give in their other orientations."""
    values = list(data.values())
    if isinstance(data.get("columns"), list) and _is_list_of(data.get("data"), list):
        return _from_split(data["columns"], data["data"], data.get("index"))
    if isinstance(data.get("schema"), dict) and _is_list_of(data.get("data"), dict) and any(data["data"]):
        records = data["data"]
        if _are_row_numbers([record.get("index") for record in records]) and len(records[0]) > 1:
            records = [{name: value for name, value in record.items() if name != "index"} for record in records]
        return _from_records(records)
    if len(values) > 1 and _is_list_of(values, list) and len(set(map(len, values))) == 1 and _are_flat(values):
        return _from_split(list(data), [list(row) for row in zip(*values, strict=True)], index=None)
    if _is_list_of(values, dict) and any(values) and not any(_is_list_of(list(one.values()), dict) for one in values):
        return _from_nested(data)
    return None


def _are_flat(lists: list[list[Any]]) -> bool:
    return not any(isinstance(item, list | dict) for items in lists for item in items)


def _are_row_numbers(labels: list[Any]) -> bool:
    """Says whether labels count from 0, in any order. Other numbers may be years or ids, and are kept."""
    return set(map(str, labels)) == set(map(str, range(len(labels))))


def _levels(label: Any) -> list[str]:
    return [text for text in map(_cell, label if isinstance(label, list) else [label]) if text]


def _from_split(columns: list[Any], rows: list[list[Any]], index: Any) -> Table:
    paths = [_levels(name) for name in columns]
    if index is not None and (not isinstance(index, list) or len(index) != len(rows)):
        raise InputError(f'"index" does not name the {len(rows)} rows of "data". Make them agree.')
    if index is not None and not _are_row_numbers(index):
        paths.insert(0, [])
        rows = [[join_path(_levels(label)), *row] for label, row in zip(index, rows, strict=True)]
    table = _from_header_and_rows({"header": [join_path(path) for path in paths], "rows": rows})
    return replace(table, header_paths=paths) if any(len(path) > 1 for path in paths) else table


def _from_nested(data: dict[str, dict[str, Any]]) -> Table:
    """Reads an object of objects, whose outer keys name either the columns or the rows."""
    outer, inner = list(data), list(dict.fromkeys(name for item in data.values() for name in item))
    check_cells((len(outer) + 1) * (len(inner) + 1))
    by_outer = [[item.get(name) for name in inner] for item in data.values()]
    by_inner = [list(values) for values in zip(*by_outer, strict=True)]
    inner_signs, outer_signs = _signs_of_rows(inner, by_outer), _signs_of_rows(outer, by_inner)
    if inner_signs == outer_signs:
        raise InputError(
            'Its outer keys could name the rows or the columns. Save it with orient="split", or as a list of records.'
        )
    return _from_split(outer, by_inner, inner) if inner_signs > outer_signs else _from_split(inner, by_outer, outer)


def _signs_of_rows(labels: list[str], columns: list[list[Any]]) -> tuple[bool, bool, bool]:
    """Lists the signs that labels name rows, the surest first: they count, each column has one type, they are ids."""
    types = [{type(value) for value in column if value is not None} for column in columns]
    are_ids = all(label.isdecimal() and not is_year(label) for label in labels)
    return _are_row_numbers(labels), all(len(found) <= 1 for found in types), are_ids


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
