"""HiTab: questions about tables with nested row and column headers."""

import math
import reprlib
import warnings
from decimal import Decimal
from functools import cache
from pathlib import Path

from cellmech.errors import CellmechWarning, InputError
from cellmech.tasks.benchmarks import files
from cellmech.tasks.benchmarks.hitab_table import read_hitab_table
from cellmech.tasks.benchmarks.question import Question

_UNCORRECTED = "test_samples.jsonl"


def read_hitab(folder: Path) -> list[Question]:
    records = files.by_id(files.read_jsonl(folder / "data/test_samples_qualitycheck.jsonl"))
    # Windows unzips an archive into one more folder of its name.
    nested = folder / "data/tables/tables/raw"
    tables = nested if nested.is_dir() else folder / "data/tables/raw"
    if not tables.is_dir():
        raise InputError(f"{tables}: expected a folder of tables. Unzip tables.zip in {folder / 'data'}.")
    read_table = cache(read_hitab_table)
    questions = []
    for name, record in records.items():
        answers = record.get("answer", _is_answer, "a list of one or more numbers or strings")
        table = read_table(tables / f"{record.file_name('table_id')}.json")
        questions.append(Question(name, "hitab", _wording(record), tuple(map(_text, answers)), table))
    return questions


def _wording(record: files.Record) -> str:
    """Returns a record's question. Where a correction overwrote it, as with ["2016"], the uncorrected file has it."""
    question = record.fields.get("question")
    if isinstance(question, str) and question.strip():
        return question
    path, name = record.path.with_name(_UNCORRECTED), record.text("id")
    originals = files.by_id(files.read_jsonl(path)) if path.is_file() else {}
    if name not in originals:
        raise record.error("question", f"a non-empty string, here or in {_UNCORRECTED}")
    wording = originals[name].text("question")
    warnings.warn(
        f"HiTab's corrected file has {reprlib.repr(question)} as the question of {name}, on line {record.line}. "
        f"Its wording is taken from {_UNCORRECTED}.",
        CellmechWarning,
        stacklevel=2,
    )
    return wording


def _is_answer(value: object) -> bool:
    return bool(value) and files.list_of(_is_answer_item)(value)


def _is_answer_item(item: object) -> bool:
    return math.isfinite(item) if isinstance(item, float) else type(item) in (str, int)


def _text(item: str | float) -> str:
    """Writes an answer as a person would: 2008 for 2008.0, and 0.00005 for 5e-05."""
    return item if isinstance(item, str) else f"{Decimal(repr(item)):f}".removesuffix(".0")
