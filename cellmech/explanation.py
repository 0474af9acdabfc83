"""Explain one question about one table. Names and sizes are checked before torch is imported."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellmech.errors import InputError, check_choice
from cellmech.files import write_text
from cellmech.tables.formats import FORMATS
from cellmech.tables.names import find_column, find_row, quoted
from cellmech.tables.readers import read_table
from cellmech.tables.table import Table
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup

if TYPE_CHECKING:
    from pandas import DataFrame

    from cellmech.engine.backends.adapter import Model
    from cellmech.results.result import Result

# No table past these fits in the tokens that an explanation may take, and these need no tokenizer.
MAX_CELLS = 4_000
MAX_CHARACTERS = 60_000


@dataclass(frozen=True, repr=False)
class Explanation:
    """An explanation shows as its page in Jupyter. `Explanation(cm.load_result(path))` redraws a saved result."""

    result: "Result"

    @property
    def diagnosis(self) -> str:
        """This says in plain words what the model answered and from which cell, and then the evidence, a line each."""
        from cellmech.figures.own_table.diagnosis import diagnose

        return "\n".join(diagnose(self.result).values())

    def to_html(self) -> str:
        from cellmech.figures.own_table.explanation import explanation_page

        return explanation_page(self.result)

    def save(self, path: str | Path) -> None:
        """Save the explanation as one page that needs no network. `result.save` stores the numbers."""
        write_text(path, self.to_html())

    def __repr__(self) -> str:
        return self.diagnosis

    def _repr_html_(self) -> str:
        from cellmech.figures.pages import framed

        return framed(self.to_html(), "Explanation", height=52)


def _check_size(table: Table) -> None:
    characters = sum(len(text) for row in (table.header, *table.rows) for text in row)
    for count, limit, unit in (
        (len(table.rows) * len(table.header), MAX_CELLS, "cells"),
        (characters, MAX_CHARACTERS, "characters"),
    ):
        if count > limit:
            raise InputError(
                f"The table is too long to explain: it has {count:,} {unit}, and the limit is {limit:,}, "
                "since all of it must fit in the model's context. Keep only the rows and columns that you need."
            )


def _check_is_text(name: str, text: str | None) -> None:
    """Refuse an argument with bytes that are not UTF-8, which Python passes on in a form that no tokenizer takes."""
    try:
        (text or "").encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The {name} is not UTF-8 text, at character {error.start + 1}. Retype it, or set your terminal to UTF-8."
        ) from None


def what_is_asked(
    table: Table, row: str | None, column: str | None, question: str | None, format: str
) -> Lookup | Question:
    """Turn the arguments into a lookup or a question, and raise an error for every mistake that can be seen without a
    model.
    """
    check_choice("format", format, FORMATS)
    if (row is None) != (column is None) or (row is None) == (question is None):
        raise InputError("Give both --row and --column, or --question alone.")
    _check_size(table)
    _check_is_text("question", question)
    if row is None or column is None:
        if not (question and question.strip()):
            raise InputError("The question is empty. Write one, or give --row and --column.")
        # Free text has no known answer, and is never scored.
        return Question(table.id, "generated", question.strip(), ("unknown",), table)
    at = find_column(table, column)
    if at == table.key:
        raise InputError(
            f"{quoted(table.header[at])} is the key column, so the question would hold its own answer. "
            "Ask for another column, or name rows by another with --key."
        )
    return Lookup(table.id, table, (find_row(table, row),), (at,), format=format)


def explain(
    model: "Model",
    table: "Table | str | PathLike[str] | DataFrame",
    *,
    row: str | None = None,
    column: str | None = None,
    question: str | None = None,
    format: str = "markdown",
    chat: bool | None = None,
    compare_formats: bool = False,
    **reading: Any,
) -> Explanation:
    """Show how the model answers one lookup, named by `row` and `column`, or one free-text `question`.

    By default a lookup is raw text, as in a study, and free text goes through the model's chat template.
    `reading` takes the options of `read_table`, such as `key` and `sheet`.
    """
    if not isinstance(table, Table):
        table = read_table(table, **reading)
    elif set(reading) - {"key"}:
        raise InputError(f"A Table is already read, so it takes only `key`; got {', '.join(reading)}.")
    elif reading.get("key") is not None:
        table = replace(table, key=find_column(table, reading["key"]))
    asked = what_is_asked(table, row, column, question, format)

    from cellmech.analyses.own_table.explanation import explain_one

    chat = isinstance(asked, Question) if chat is None else chat
    return Explanation(explain_one(model, asked, table, format, chat, compare_formats))
