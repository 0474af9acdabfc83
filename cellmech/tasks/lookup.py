"""The cell-location task: a table, and a question that names rows and columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from random import Random
from typing import Any, Literal

from cellmech.errors import InputError, check_choice
from cellmech.tables.formats import FORMATS, render
from cellmech.tables.generator import Size, Values, random_table
from cellmech.tables.marked import Marked, Writer
from cellmech.tables.table import Table
from cellmech.tasks.prompt import Prompt

Task = Literal["single", "multi-row", "multi-column"]

# Before the column, between column and row, and after the row.
TEMPLATES = (
    ("What is the ", " for ", "?"),
    ("According to the table, what is the value of ", " for ", "?"),
    ("Which ", " is listed for ", "?"),
    ("Look up the ", " of ", "."),
)
MOST_ASKED = 11

# None of these words is in the pool, so the demonstration never holds an answer.
_DEMONSTRATION = Table(
    ("name", "floor", "shift"),
    (("Ingrid", "third", "early"), ("Tobias", "ninth", "late"), ("Mei", "fifth", "split")),
)
_DEMONSTRATED: dict[Task, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "single": ((1,), (1,)),
    "multi-row": ((0, 2), (1,)),
    "multi-column": ((1,), (1, 2)),
}


@dataclass(frozen=True)
class Lookup:
    """A question that asks for the cells of `table` at `rows` and `columns`. At most one of the two has several
    entries.
    """

    id: str
    table: Table = field(repr=False)
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    template: int = 0
    format: str = "markdown"
    question_first: bool = False
    chat: bool = False

    def __post_init__(self) -> None:
        check_choice("format", self.format, FORMATS)
        check_choice("template", self.template, range(len(TEMPLATES)))
        for row in self.rows:
            check_choice("The row", row, range(len(self.table.rows)))
        for column in self.columns:
            check_choice("The column", column, self.table.value_columns)
        if min(len(self.rows), len(self.columns)) != 1:
            raise InputError("A lookup asks for one row and some columns, or one column and some rows.")

    @property
    def table_id(self) -> str:
        return self.table.id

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

    @cached_property
    def question(self) -> Marked:
        """Write the question, and label each name in it with what it refers to: `("column", index)` or `("row",
        index)`.
        """
        before, between, after = TEMPLATES[self.template]
        out = Writer()
        for lead, axis, asked, names in (
            (before, "column", self.columns, self.table.header),
            (between, "row", self.rows, self.table.row_headers),
        ):
            for count, index in enumerate(asked):
                out.write(", " if count else lead)
                out.write(names[index], (axis, index))
        out.write(after)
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

    @cached_property
    def prompt(self) -> Prompt:
        """Write a one-shot demonstration, the table and the question. The answer follows after a space."""
        rows, columns = _DEMONSTRATED[self.task]
        shown = replace(self, table=_DEMONSTRATION, rows=rows, columns=columns, template=0)
        out = Writer()
        with out.span("user"):
            out.write(f"{shown._body()}Answer: {', '.join(shown.answers)}\n\n", "demonstration")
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
    format: str = "markdown",
    chat: bool = False,
) -> list[Lookup]:
    """Generate `n` lookups on random tables. Example i depends on the seed and i, never on `n`.

    `rows` and `columns` are one size or inclusive bounds, and `columns` counts the key column. With
    `values="mixed"` a value says nothing about its column. Every task asks about the same tables.
    """
    if n < 1:
        raise InputError(f"The number of tables must be at least 1; got {n}.")
    single = []
    for index in range(n):
        table, random = random_table(seed, index, rows, columns, values), Random(f"question {seed} {index}")
        row, column = random.randrange(len(table.rows)), random.choice(table.value_columns)
        template = random.randrange(len(TEMPLATES))
        single.append(Lookup(f"{seed}-{index}", table, (row,), (column,), template, format, chat=chat))
    return [with_task(example, task) for example in single]


def with_task(example: Lookup, task: Task) -> Lookup:
    """Return a lookup on the same table that asks about 2 to 11 of its rows or columns, in a seeded order.

    For the task `"single"` the example is returned as it is.
    """
    check_choice("task", task, _DEMONSTRATED)
    if task == "single":
        return example
    table, random = example.table, Random(f"{task} {example.id}")
    choices = range(len(table.rows)) if task == "multi-row" else table.value_columns
    if len(choices) < 2:
        raise InputError(f"A {task} question needs a larger table than {table.shape[0]} x {table.shape[1]}.")
    asked = tuple(random.sample(choices, random.randint(2, min(MOST_ASKED, len(choices)))))
    return replace(example, rows=asked) if task == "multi-row" else replace(example, columns=asked)
