"""TabFact: statements that a table entails (1) or refutes (0)."""

from pathlib import Path
from typing import Any

from cellmech.tables.table import Table
from cellmech.tasks.benchmarks import files
from cellmech.tasks.benchmarks.question import Question

_ENTRY = "[[statements], [a 0 or 1 for each], caption]"
_is_labels = files.list_of(lambda label: type(label) is int and label in (0, 1))


def read_tabfact(folder: Path) -> list[Question]:
    examples = files.read_json(folder / "tokenized_data/test_examples.json")
    questions = []
    for name in examples.fields:
        if not files.is_file_name(name):
            raise examples.error(name, "listed under the name of a table file")
        statements, labels, caption = examples.get(name, _is_entry, _ENTRY)
        path = folder / "data/all_csv" / name
        header, *rows = files.rectangle(path, files.split_lines(path, "#"), "#")
        table = Table(header, rows, title=caption)
        for position, (statement, label) in enumerate(zip(statements, labels, strict=True)):
            questions.append(Question(f"{name}:{position}", "tabfact", statement, (str(label),), table))
    if not questions:
        raise files.malformed(examples.path, 1, f"at least one statement, as {{table file: {_ENTRY}}}")
    return questions


def _is_entry(entry: Any) -> bool:
    match entry:
        case [statements, labels, str()]:
            return files.is_texts(statements) and _is_labels(labels) and len(statements) == len(labels)
    return False
