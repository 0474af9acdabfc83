"""The lookups that a study is about: generated, or drawn from the user's files."""

from collections.abc import Sequence

from cellmech.files import as_path
from cellmech.hashing import digest
from cellmech.study.settings import Settings
from cellmech.tables.readers import read_table
from cellmech.tasks.benchmarks import read_benchmark
from cellmech.tasks.drawing import draw_lookups
from cellmech.tasks.lookup import Lookup, Task, generate, with_task


def study_examples(settings: Settings) -> tuple[Sequence[Lookup], list[str]]:
    """Returns the examples, and what the report should say about them."""
    shape = settings.tables, settings.rows, settings.columns, settings.seed
    if not settings.files:
        return generate(*shape, values=settings.values, format=settings.format, chat=settings.chat), []
    tables = [read_table(path, **dict(settings.reading)) for path in settings.files]
    lookups = draw_lookups(tables, *shape, format=settings.format, chat=settings.chat)
    cells = sum(len(table.rows) * len(table.value_columns) for table in tables)
    usable = sum(len(table.unambiguous_cells()) for table in tables)
    notice = (
        f"These lookups are random excerpts of your {len(tables)} file(s), so the intervals speak of those "
        f"files alone, and the excerpts that test a choice share rows with those that made it. "
        f"Of their {cells} cells, {cells - usable} are empty, span lines, repeat in their row or "
        f"column, or have a repeated header; such a cell is asked for only in an excerpt where it is unique. "
        f"{len(lookups.excluded)} of {settings.tables} draws were excluded."
    )
    return lookups, [notice]


def asking_several(examples: Sequence[Lookup], task: Task) -> list[Lookup]:
    """Asks about several rows, or several columns, of each table that has more than one."""
    asked = []
    for example in examples:
        choices = example.table.rows if task == "multi-row" else example.table.value_columns
        if len(choices) > 1:
            asked.append(with_task(example, task))
    return asked


def input_digests(settings: Settings) -> dict[str, str]:
    """Digests the files that the settings name, so that one edited in place outdates the results read from it."""
    contents = {
        "files": [read_table(path, **dict(settings.reading)) for path in settings.files],
        "benchmarks": [read_benchmark(*source, settings.questions, settings.seed) for source in settings.benchmarks],
        "heads": settings.heads and as_path(settings.heads).is_file() and as_path(settings.heads).read_bytes().hex(),
    }
    return {name: digest(content) for name, content in contents.items() if content}


def check_inputs(settings: Settings) -> None:
    """Reads every file now, so that a bad one is found before a model is loaded."""
    study_examples(settings)
    for name, folder in settings.benchmarks:
        read_benchmark(name, folder, n=1)
