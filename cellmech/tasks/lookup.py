"""The cell-location task: a table, and a question that names rows and columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from random import Random
from typing import Any, Literal, get_args

from cellmech.arguments import MOST_EXAMPLES, count, native
from cellmech.errors import InputError, check_choice
from cellmech.tables.formats import Format, check_format, render
from cellmech.tables.generator import Size, Values, random_table
from cellmech.tables.marked import Marked, Writer
from cellmech.tables.table import Table
from cellmech.tasks.prompt import Prompt
from cellmech.tasks.templates import Template, listed_templates, parts_of

Task = Literal["single", "multi-row", "multi-column"]

Demonstration = Table | str | None
"""A table to be written and asked about as the example is, a text to stand as it is, or the built-in table."""

MOST_ASKED = 11

# None of these words is in the pool, so the demonstration never holds an answer.
_DEMONSTRATION = Table(
    ("name", "floor", "shift"),
    (("Ingrid", "third", "early"), ("Tobias", "ninth", "late"), ("Mei", "fifth", "split")),
)


def _demonstrated(table: Table, task: Task) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Choose the rows and columns that a demonstration asks for: its second row, or its first and last."""
    height, columns = len(table.rows), table.value_columns
    rows_needed, columns_needed = 1 + (task == "multi-row"), 1 + (task == "multi-column")
    if height < rows_needed or len(columns) < columns_needed:
        raise InputError(
            f"The demonstration of a {task} question needs a table of at least {rows_needed} x {columns_needed + 1}; "
            f"got {height} x {len(table.header)}."
        )
    rows = (0, height - 1) if task == "multi-row" else (min(1, height - 1),)
    return rows, columns[:columns_needed]


@dataclass(frozen=True)
class Lookup:
    """A question that asks for the cells of `table` at `rows` and `columns`. At most one of the two has several
    entries.

    Rows and columns are always those that the model sees. So if the lookup is `transposed`, `table` has been turned
    already, and a template's `{column}` names one of its rows. `seed` is that of the call that made the lookup.
    """

    id: str
    table: Table = field(repr=False)
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    template: Template = 0
    format: str | Format = "markdown"
    question_first: bool = False
    chat: bool = False
    demonstration: Demonstration = field(default=None, repr=False)
    transposed: bool = False
    seed: int | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_format(self.format)
        parts_of(self.template)
        if not isinstance(self.demonstration, Demonstration):
            raise InputError(f"A demonstration is a cm.Table or a text, not {type(self.demonstration).__name__}.")
        for row in self.rows:
            check_choice("The row", row, range(len(self.table.rows)))
        for column in self.columns:
            check_choice("The column", column, self.table.value_columns)
        if min(len(self.rows), len(self.columns)) != 1:
            raise InputError("A lookup asks for one row and some columns, or one column and some rows.")
        if isinstance(self.demonstration, Table) and not self.transposed:
            _demonstrated(self.demonstration, self.task)

    def digested(self) -> list[Any]:
        """List what identifies the lookup. One with no part of the user's own is identified as it always was."""
        fields = [self.id, self.table, self.rows, self.columns, self.template, self.format]
        fields += [self.question_first, self.chat]
        own = isinstance(self.format, Format) or self.demonstration is not None or self.transposed
        if own or type(self) is not Lookup:
            fields += [self.demonstration, self.transposed, self.prompt.whole()]
        return fields

    @cached_property
    def table_id(self) -> str:
        """Name the unit of statistics. A table is the same unit whichever way it is turned."""
        return self.table.transposed().id if self.transposed else self.table.id

    @property
    def task(self) -> Task:
        if len(self.rows) > 1:
            return "multi-row"
        if len(self.columns) > 1:
            return "multi-column"
        return "single"

    @property
    def cells(self) -> tuple[tuple[int, int], ...]:
        return tuple((row, column) for row in self.rows for column in self.columns)

    @property
    def cell(self) -> tuple[int, int]:
        """Give the (row, column) that a single-cell question asks for."""
        if self.task != "single":
            raise InputError(f"This needs single-cell questions, but {self.id} is {self.task}.")
        return self.cells[0]

    @property
    def answers(self) -> tuple[str, ...]:
        return tuple(self.table.rows[row][column] for row, column in self.cells)

    def asking(self, row: int, column: int) -> "Lookup":
        """Return the same lookup, asking for another cell."""
        return replace(self, rows=(row,), columns=(column,))

    def turned(self) -> "Lookup":
        """Return the same question, with the same answer, about the transposed table."""
        rows = tuple(map(self.table.value_columns.index, self.columns))
        columns = tuple(row + 1 for row in self.rows)
        return replace(self, table=self.table.transposed(), rows=rows, columns=columns, transposed=not self.transposed)

    @cached_property
    def question(self) -> Marked:
        """Write the question, and label each name in it with what it refers to: `("column", index)` or `("row",
        index)`.
        """
        names = {"column": (self.columns, self.table.header), "row": (self.rows, self.table.row_headers)}
        axis_of = {"column": "row", "row": "column"} if self.transposed else {"column": "column", "row": "row"}
        out = Writer()
        for text, place in parts_of(self.template):
            out.write(text)
            if place is not None:
                asked, headers = names[axis_of[place]]
                for number, index in enumerate(asked):
                    out.write(", " if number else "")
                    out.write(headers[index], (axis_of[place], index))
        return out.finish()

    def _body(self) -> Marked:
        """Write the table and the question, up to the line on which the answer starts."""
        parts = [
            ("Table:\n", render(self.table, self.format), "table", ""),
            ("Question: ", self.question, "question", "\n"),
        ]
        if self.question_first:
            parts.reverse()
        out = Writer()
        for lead, text, label, end in parts:
            out.write(lead)
            out.write(text, label)
            out.write(end)
        return out.finish()

    def _shown_first(self) -> str:
        """Write the demonstration, and the blank line after it. It follows a template only of the user's own."""
        if isinstance(self.demonstration, str):
            text = self.demonstration.rstrip("\n")
            return f"{text}\n\n" if text else ""
        upright, table = self.turned() if self.transposed else self, self.demonstration or _DEMONSTRATION
        rows, columns = _demonstrated(table, upright.task)
        template = self.template if isinstance(self.template, str) else 0
        shown = replace(upright, table=table, rows=rows, columns=columns, template=template)
        if self.transposed:
            shown = shown.turned()
        return f"{shown._body()}Answer: {', '.join(shown.answers)}\n\n"

    @cached_property
    def prompt(self) -> Prompt:
        """Write a one-shot demonstration, the table and the question. The answer follows after a space."""
        out = Writer()
        with out.span("user"):
            out.write(self._shown_first(), "demonstration")
            out.write(self._body())
        out.write("Answer:")
        text = out.finish()
        return Prompt(text, text.spans, self.chat)

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "table": {"header": self.table.header, "rows": self.table.rows},
            "question": self.question,
            "cells": self.cells,
            "answers": self.answers,
            "format_version": 1,
        }

    def _repr_html_(self) -> str:
        answer = escape(", ".join(self.answers))
        return f"{self.table._repr_html_()}<p>{escape(self.question)} <b>{answer}</b></p>"


def generate(
    n: int = 100,
    rows: Size = (4, 20),
    columns: Size = (4, 20),
    seed: int = 0,
    *,
    task: Task = "single",
    values: Values = "typed",
    format: str | Format = "markdown",
    chat: bool = False,
    templates: str | Sequence[str] | None = None,
    demonstration: Demonstration = None,
    transposed: bool = False,
) -> list[Lookup]:
    """Generate `n` lookups on random tables. Example i depends on the seed and i, never on `n`.

    `rows` and `columns` are one size or inclusive bounds, and `columns` counts the key column. With
    `values="mixed"` a value says nothing about its column. Every task asks about the same tables.

    Each question is worded by one of `templates`, such as `"What is {row}'s {column}?"`. `demonstration` is a table,
    or a text to stand before the example as it is; `""` gives none. `transposed` turns each table over and keeps its
    question. None of these, nor `format`, changes which cells are asked for.
    """
    wordings, seed, lookups = listed_templates(templates), native(seed), []
    style: dict[str, Any] = {"format": format, "chat": bool(chat), "demonstration": demonstration, "seed": seed}
    for index in range(count("The number of tables", n, MOST_EXAMPLES)):
        table, random = random_table(seed, index, rows, columns, values), Random(f"question {seed} {index}")
        row, column = random.randrange(len(table.rows)), random.choice(table.value_columns)
        single = Lookup(f"{seed}-{index}", table, (row,), (column,), random.choice(wordings), **style)
        lookup = with_task(single, task)
        lookups.append(lookup.turned() if transposed else lookup)
    return lookups


def with_task(example: Lookup, task: Task) -> Lookup:
    """Return a lookup on the same table that asks about 2 to 11 of its rows or columns, in a seeded order.

    For the task `"single"` the example is returned as it is.
    """
    check_choice("task", task, get_args(Task))
    if task == "single":
        return example
    table, random = example.table, Random(f"{task} {example.id}")
    choices = range(len(table.rows)) if task == "multi-row" else table.value_columns
    if len(choices) < 2:
        raise InputError(f"A {task} question needs a larger table than {table.shape[0]} x {table.shape[1]}.")
    asked = tuple(random.sample(choices, random.randint(2, min(MOST_ASKED, len(choices)))))
    return replace(example, rows=asked) if task == "multi-row" else replace(example, columns=asked)
