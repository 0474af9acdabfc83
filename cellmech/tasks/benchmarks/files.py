"""Reading benchmark files, with errors that name the file, the line and what was expected."""

import json
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cellmech.errors import InputError

NumberedRow = tuple[int, list[str]]


def malformed(path: Path, line: int, expected: str) -> InputError:
    return InputError(f"{path}, line {line}: expected {expected}.")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise malformed(path, error.object.count(b"\n", 0, error.start) + 1, "UTF-8 text") from None
    except OSError as error:
        raise InputError(
            f"{path}: expected a readable file ({error.strerror}). "
            "Give the root folder of the benchmark's own repository."
        ) from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Reads the lines that are not blank, each with its number."""
    # Not splitlines(), which also breaks at separators that occur inside cells, such as U+2028.
    numbered = enumerate(read_text(path).split("\n"), start=1)
    lines = [(number, line) for number, line in numbered if line.strip(" ")]
    if not lines:
        raise malformed(path, 1, "data, but the file is empty")
    return lines


def rectangle(path: Path, rows: Sequence[NumberedRow], separator: str) -> list[list[str]]:
    """Returns the cells of a delimited file, header first, and refuses rows of unequal width."""
    # A single column means that the file was saved again with some other separator.
    if not rows or len(rows[0][1]) < 2:
        raise malformed(path, rows[0][0] if rows else 1, f"a header of names separated by {separator!r}")
    width = len(rows[0][1])
    for line, cells in rows:
        if len(cells) != width:
            expected = f"{width} fields separated by {separator!r} as in the header, but found {len(cells)}"
            raise malformed(path, line, expected)
    if len(rows) == 1:
        raise malformed(path, rows[0][0] + 1, "rows below the header")
    return [cells for _, cells in rows]


def split_lines(path: Path, separator: str) -> list[NumberedRow]:
    """Reads the rows of a delimited file that has no quoting."""
    return [(number, line.split(separator)) for number, line in read_lines(path)]


def is_text(value: object) -> bool:
    return isinstance(value, str)


def list_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_item, value))


is_texts = list_of(is_text)
is_grid = list_of(is_texts)


@dataclass(frozen=True)
class Record:
    """Named fields, and the line where they start. `json_text` locates a field in a longer document."""

    path: Path
    line: int
    fields: dict[str, Any]
    json_text: str = ""

    def error(self, name: str, expected: str) -> InputError:
        offset = max(self.json_text.find(json.dumps(name)), 0)
        line = self.line + self.json_text.count("\n", 0, offset)
        found = reprlib.repr(self.fields[name]) if name in self.fields else "no such field"
        return malformed(self.path, line, f"{name!r} to be {expected}, but found {found}")

    def get(self, name: str, is_valid: Callable[[Any], bool], expected: str) -> Any:
        if name not in self.fields or not is_valid(self.fields[name]):
            raise self.error(name, expected)
        return self.fields[name]

    def text(self, name: str) -> str:
        return self.get(name, lambda value: is_text(value) and bool(value.strip()), "a non-empty string")

    def file_name(self, name: str) -> str:
        return self.get(name, is_file_name, "the name of a table file")


def is_file_name(value: object) -> bool:
    return isinstance(value, str) and value.isprintable() and bool(Path(value).stem.strip())


def by_id(records: Iterable[Record]) -> dict[str, Record]:
    """Indexes records by their `id` field, in file order, and refuses an id that occurs twice."""
    indexed: dict[str, Record] = {}
    for record in records:
        first = indexed.setdefault(record.text("id"), record)
        if first is not record:
            raise record.error("id", f"different from the one on line {first.line}")
    return indexed


def read_json(path: Path) -> Record:
    return _parse_object(path, 1, read_text(path))


def read_jsonl(path: Path) -> Iterator[Record]:
    return (_parse_object(path, number, line) for number, line in read_lines(path))


def _parse_object(path: Path, line: int, text: str) -> Record:
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        expected = f"valid JSON (column {error.colno}: {error.msg})"
        raise malformed(path, line + error.lineno - 1, expected) from None
    if not isinstance(fields, dict):
        raise malformed(path, line, f"a JSON object, but found {reprlib.repr(fields)}")
    return Record(path, line, fields, text)


def read_tsv(path: Path, columns: Sequence[str]) -> list[Record]:
    """Reads the rows of an unquoted TSV file whose header includes `columns`."""
    rows = split_lines(path, "\t")
    header_line, header = rows[0]
    if any(header.count(name) != 1 for name in columns):
        raise malformed(path, header_line, f"a tab-separated header with the columns {', '.join(columns)}")
    rectangle(path, rows, "\t")
    return [Record(path, line, dict(zip(header, cells, strict=True))) for line, cells in rows[1:]]
