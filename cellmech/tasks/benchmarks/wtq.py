"""WikiTableQuestions: open questions about tables from Wikipedia."""

import csv
import io
import re
from functools import cache
from pathlib import Path

from cellmech.tables.table import Table
from cellmech.tasks.benchmarks import files
from cellmech.tasks.benchmarks.question import Question
from cellmech.tasks.benchmarks.wtq_merges import merges_from_html

_SPLIT = "pristine-unseen-tables"
_CONTEXT = re.compile(r"csv/(\d+)-csv/(\d+)\.csv")
_TSV_ESCAPES = {"n": "\n", "p": "|", "\\": "\\"}
_CSV_FIELD = r'(?:"(?:[^"\\]|\\["\\])*+"|[^",\\\n]*+)'
_CSV_FIELDS = re.compile(rf"(?:{_CSV_FIELD}(?:[,\n]|\Z))*+")


def read_wtq(folder: Path) -> list[Question]:
    tagged_path = folder / f"tagged/data/{_SPLIT}.tagged"
    records = files.read_tsv(folder / f"data/{_SPLIT}.tsv", ("id", "utterance", "context", "targetValue"))
    tagged = files.by_id(files.read_tsv(tagged_path, ("id", "targetValue", "targetCanon")))
    read_table = cache(_read_table)
    questions = []
    for name, record in files.by_id(records).items():
        if name not in tagged:
            raise record.error("id", f"one that {tagged_path.name} also lists")
        context = _CONTEXT.fullmatch(record.text("context"))
        if context is None:
            raise record.error("context", "a path such as csv/200-csv/0.csv")
        answers = _items(record.text("targetValue"))
        # Canonical values of some other answer would make wrong predictions count as right.
        if _items(tagged[name].text("targetValue")) != answers:
            raise record.error("targetValue", f"the same as on line {tagged[name].line} of {tagged_path.name}")
        canonical = _items(tagged[name].fields["targetCanon"])
        if len(canonical) != len(answers):
            raise tagged[name].error("targetCanon", "one value for each item of 'targetValue'")
        table = read_table(folder, *context.groups())
        questions.append(Question(name, "wtq", _unescape(record.text("utterance")), answers, table, canonical))
    return questions


def _unescape(field: str) -> str:
    # One pass, so that an escaped backslash before an "n" does not become a line break.
    return re.sub(r"\\([np\\])", lambda escape: _TSV_ESCAPES[escape[1]], field)


def _items(field: str) -> tuple[str, ...]:
    return tuple(map(_unescape, field.split("|")))


def _read_table(folder: Path, batch: str, number: str) -> Table:
    path = folder / f"csv/{batch}-csv/{number}.csv"
    header, *rows = files.rectangle(path, _read_csv(path), ",")
    title = files.read_json(folder / f"page/{batch}-page/{number}.json").get("title", files.is_text, "a string")
    merges = merges_from_html(files.read_text(path.with_suffix(".html")), rows)
    return Table(header, rows, title=title, merges=merges)


def _read_csv(path: Path) -> list[files.NumberedRow]:
    text = files.read_text(path)
    # In this dialect the csv module accepts a doubled or stray quote, and garbles the cell.
    valid = _CSV_FIELDS.match(text)
    if valid and valid.end() < len(text):
        expected = 'comma-separated fields in double quotes, with \\" for a quote and \\\\ for a backslash'
        raise files.malformed(path, text.count("\n", 0, valid.end()) + 1, expected)
    reader = csv.reader(io.StringIO(text), escapechar="\\", doublequote=False)
    try:
        return [(reader.line_num, cells) for cells in reader if len(cells) > 1 or "".join(cells).strip()]
    except csv.Error as error:
        raise files.malformed(path, reader.line_num, f"valid CSV ({error})") from None
