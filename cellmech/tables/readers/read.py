"""Choose the reader for a source, and hand it the options that apply to it."""

import sys
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellmech.arguments import whole_number
from cellmech.errors import InputError
from cellmech.files import as_path
from cellmech.tables.names import find_column
from cellmech.tables.table import Table

if TYPE_CHECKING:
    from pandas import DataFrame

# Each reader is a module of this package with a function `read(source, **options)`.
_READER_OF_EXTENSION = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".tab": "delimited",
    ".txt": "delimited",
    ".xlsx": "workbook",
    ".xlsm": "workbook",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "web_page",
    ".htm": "web_page",
    ".json": "records",
    ".jsonl": "records",
    ".ndjson": "records",
}
_OPTIONS_OF_READER = {
    "delimited": {"delimiter", "encoding", "header_row"},
    "workbook": {"sheet", "header_row"},
    "markdown": {"sheet", "encoding", "header_row"},
    "web_page": {"sheet", "encoding", "header_row"},
    "records": {"encoding", "header_row"},
    "frame": set(),
}


def read_table(
    source: "str | PathLike[str] | DataFrame",
    *,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    key: str | None = None,
) -> Table:
    """Reads a CSV, TSV, xlsx, Markdown, HTML, JSON or JSON Lines file, or a pandas DataFrame, as text.

    `sheet` picks one of a file's sheets or tables, by name or by number from 1. `header_row` counts from 1, as a
    spreadsheet shows it. `key` names the column of row headers, by default the first. A file that could mean two things
    raises an `InputError` that names the option that settles it.
    """
    header_row = None if header_row is None else whole_number("--header-row", header_row)
    if header_row is not None and header_row < 1:
        raise InputError(f"--header-row is {header_row!r}. Pass a row's number, counting from 1.")
    options = {"sheet": sheet, "delimiter": delimiter, "encoding": encoding, "header_row": header_row}
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(source, str | PathLike):
        table = _read_file(Path(source), given)
    elif "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        table = _run("frame", source, given)
    else:
        raise InputError(f"Cannot read a table from a {type(source).__name__}. Pass a path or a DataFrame.")
    return table if key is None else replace(table, key=find_column(table, key))


def _read_file(path: Path, options: dict[str, Any]) -> Table:
    name = str(path) if str(path).isprintable() else repr(str(path))
    try:
        path = as_path(path)
        if not path.is_file():
            raise InputError("There is no such file. Pass the path of a file that holds a table.")
        if path.suffix.lower() not in _READER_OF_EXTENSION:
            raise InputError(
                "The extension names no format that can be read. "
                "Save it as .csv, .tsv, .xlsx, .md, .html, .json or .jsonl."
            )
        return _run(_READER_OF_EXTENSION[path.suffix.lower()], path, options)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Check the path and its permissions.") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _run(reader: str, source: object, options: dict[str, Any]) -> Table:
    for option in options:
        if option not in _OPTIONS_OF_READER[reader]:
            raise InputError(f"--{option.replace('_', '-')} does not apply to this format. Leave it out.")
    table: Table = import_module(f"{__package__}.{reader}").read(source, **options)
    if not table.rows:
        raise InputError("The table has a header but no rows. Add some, or check --header-row.")
    return table
