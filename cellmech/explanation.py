"""Explain one question about one table. Names and sizes are checked before torch is imported."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellmech.errors import InputError
from cellmech.files import write_text
from cellmech.tables.formats import Format
from cellmech.tables.layouts import find_layout
from cellmech.tables.names import find_column, find_row, quoted
from cellmech.tables.own_sheet import MAX_CELLS, MAX_CHARACTERS, check_size, given_table
from cellmech.tables.table import Table
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.own_prompt import cell_lookup, read_template

if TYPE_CHECKING:
    from pandas import DataFrame

    from cellmech.engine.backends.adapter import Model
    from cellmech.results.result import Result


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


def _check_is_text(name: str, text: str | None) -> None:
    """Refuse an argument with bytes that are not UTF-8, which Python passes on in a form that no tokenizer takes."""
    try:
        (text or "").encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The {name} is not UTF-8 text, at character {error.start + 1}. Retype it, or set your terminal to UTF-8."
        ) from None


def what_is_asked(
    table: Table,
    row: str | None,
    column: str | None,
    question: str | None,
    format: str | Format,
    template: str | PathLike[str] | None = None,
) -> Lookup | Question:
    """Turn the arguments into a lookup or a question, and raise an error for every mistake that can be seen without a
    model.
    """
    layout = find_layout(format)
    if (row is None) != (column is None) or (row is None) == (question is None):
        raise InputError("Give both --row and --column, or --question alone.")
    check_size(table, "explain", MAX_CELLS, MAX_CHARACTERS)
    _check_is_text("question", question)
    if row is None or column is None:
        if not (question and question.strip()):
            raise InputError("The question is empty. Write one, or give --row and --column.")
        if template is not None:
            raise InputError("A template asks for one cell. Give it with --row and --column, or --question alone.")
        # Free text has no known answer, and is never scored.
        return Question(table.id, "generated", question.strip(), ("unknown",), table)
    at = find_column(table, column)
    if at == table.key:
        raise InputError(
            f"{quoted(table.header[at])} is the key column, so the question would hold its own answer. "
            "Ask for another column, or name rows by another with --key."
        )
    wording = None if template is None else read_template(template)
    return cell_lookup(table, (find_row(table, row), at), layout, wording)


def explain(
    model: "Model",
    table: "Table | str | PathLike[str] | DataFrame",
    *,
    row: str | None = None,
    column: str | None = None,
    question: str | None = None,
    format: str | Format = "markdown",
    template: str | PathLike[str] | None = None,
    chat: bool | None = None,
    compare_formats: bool = False,
    **reading: Any,
) -> Explanation:
    """Show how the model answers one lookup, named by `row` and `column`, or one free-text `question`.

    By default a lookup is raw text, as in a study, and free text goes through the model's chat template.
    `format` may be any layout of an audit, and `template` your own prompt, as for `audit`.
    `reading` takes the options of `read_table`, such as `key` and `sheet`.
    """
    table = given_table(table, **reading)
    asked = what_is_asked(table, row, column, question, format, template)

    from cellmech.analyses.own_table.explanation import explain_one

    chat = isinstance(asked, Question) if chat is None else chat
    return Explanation(explain_one(model, asked, table, find_layout(format), chat, compare_formats))
