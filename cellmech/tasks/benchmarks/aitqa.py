"""AIT-QA: lookups in airlines' financial tables, whose headers come as paths."""

import re
import warnings
from pathlib import Path

from cellmech.errors import CellmechWarning
from cellmech.tables.table import Table, join_path
from cellmech.tasks.benchmarks import files
from cellmech.tasks.benchmarks.question import Question

# Upstream's row paths for this table do not line up with its rows.
_OUT_OF_STEP = "tab-38"
# Surrogates are left as they are: half of a pair is not a character.
_UNDECODED = re.compile(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})")


def read_aitqa(folder: Path) -> list[Question]:
    records = files.by_id(files.read_jsonl(folder / "raw_data/aitqa_questions.jsonl"))
    table_records = files.by_id(files.read_jsonl(folder / "raw_data/aitqa_tables.jsonl"))
    tables = {name: _table(record) for name, record in table_records.items()}
    questions = []
    for name, record in records.items():
        table = tables.get(record.text("table_id"))
        if table is None:
            raise record.error("table_id", "the id of a table in aitqa_tables.jsonl")
        (answer,) = record.get("answers", _is_one_string, "a list of one string")
        questions.append(Question(name, "aitqa", _decode(record.text("question")), (_decode(answer),), table))
    return questions


def _is_one_string(value: list[str]) -> bool:
    return files.is_texts(value) and len(value) == 1


def _decode(text: str) -> str:
    return _UNDECODED.sub(lambda escape: chr(int(escape[1], 16)), text)


def _grid(record: files.Record, name: str) -> list[list[str]]:
    lists = record.get(name, files.is_grid, "a list of lists of strings")
    return [[_decode(text) for text in texts] for texts in lists]


def _table(record: files.Record) -> Table:
    rows = _grid(record, "data")
    if not rows or not rows[0] or any(len(row) != len(rows[0]) for row in rows):
        raise record.error("data", "one or more rows of equal length")
    column_paths = _paths(record, "column_header", len(rows[0]))
    if row_paths := _row_paths(record, len(rows)):
        column_paths = [[], *column_paths]
        rows = [[join_path(path), *row] for path, row in zip(row_paths, rows, strict=True)]
    nested = any(len(path) > 1 for path in column_paths)
    return Table([join_path(path) for path in column_paths], rows, header_paths=column_paths if nested else ())


def _row_paths(record: files.Record, count: int) -> list[list[str]]:
    found = len(_grid(record, "row_header"))
    if found == 0:
        return []
    if found != count and record.text("id") == _OUT_OF_STEP:
        warnings.warn(
            f"AIT-QA's {_OUT_OF_STEP} has {found} row headers for {count} rows. It is read without them, "
            "so that no value gets a wrong label; its questions may be unanswerable.",
            CellmechWarning,
            stacklevel=2,
        )
        return []
    return _paths(record, "row_header", count)


def _paths(record: files.Record, name: str, count: int) -> list[list[str]]:
    paths = [[level for level in path if level.strip()] for path in _grid(record, name)]
    ends_with_stray_number = len(paths) == count + 1 and join_path(paths[-1]).strip().isdigit()
    if len(paths) != count and not ends_with_stray_number:
        raise record.error(name, f"{count} paths, to match 'data'")
    return paths[:count]
