"""Putting a question to a chat model in three segments, and judging its response."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from cellmech.arguments import count
from cellmech.errors import InputError
from cellmech.tables.formats import Format, check_format, render
from cellmech.tables.marked import Span, Writer
from cellmech.tasks.benchmarks import Question, is_correct
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.prompt import Prompt
from cellmech.tasks.responses import (
    find_direct_answer,
    find_final_number,
    find_reasoned_answer,
    literal_readings,
    opens_with_verdict,
    read_items,
    read_verdict,
)
from cellmech.tasks.tokens import Tokens

Questions = Sequence[Question | Lookup]

SEGMENTS = ("system", "table", "question", "template")
OUTCOMES = ("right", "wrong", "no final answer", "cut off", "in a sentence")

SYSTEM = "You are a careful assistant who answers questions accurately."
_SHORT = "the answer alone, with no sentence around it. If it has several parts, put | between them."
_VERDICT = "one word: true or false."
# Small models ignore a description of the last line, and follow a form.
_THINK = "Reply in exactly this form:\nReasoning: <two short sentences>\nAnswer: "
_CALCULATE = "Solve this step by step, briefly. Then write a last line of the form: #### number"


class Limits(NamedTuple):
    """How many new tokens a direct answer, and a step-by-step one, may take."""

    answer: int = 64
    reasoning: int = 512


LIMITS = Limits()
MOST_NEW_TOKENS = 100_000


class Answer(NamedTuple):
    """A judged response. `outcome` is one of `OUTCOMES`, and `span` is where the final answer lies, if there is one."""

    outcome: str
    items: tuple[str, ...] = ()
    span: Span = Span(0, 0)


@dataclass(frozen=True)
class Posed:
    """A question in one format and style. `cell` is the one cell that holds its answer, if there is one.
    `lookup` is what the question was made from, if anything.
    """

    question: Question
    format: str | Format
    reasoning: bool
    limit: int
    cell: tuple[int, int] | None
    lookup: Lookup | None = field(default=None, repr=False, compare=False)

    def digested(self) -> list[Any]:
        """List what identifies the question. What a format of the user's own writes is known only by writing it."""
        fields = [self.question, self.format, self.reasoning, self.limit, self.cell]
        return [*fields, self.prompt.whole()] if isinstance(self.format, Format) else fields

    @property
    def id(self) -> str:
        return f"{self.question.id} {self.format} {'reasoning' if self.reasoning else 'direct'}"

    @property
    def table_id(self) -> str:
        """Name the unit of statistics: the table or, where there is none, the question itself."""
        if self.lookup:
            return self.lookup.table_id
        return self.question.table.id if self.question.table else self.question.id

    @property
    def chance(self) -> float:
        """Give the accuracy of tossing a coin, or of guessing a row in the right column."""
        if self.question.source == "tabfact":
            return 0.5
        return 1 / len(self.question.table.rows) if self.question.table and self.cell else 0.0

    def _request(self) -> tuple[str, str]:
        """Return the text that stands before the question's own words, and the text after them."""
        table = self.question.table
        if table is None:
            return "Problem: ", f"\n{_CALCULATE}"
        title = f"The table's title is: {table.title}\n" if table.title else ""
        if self.question.source == "tabfact":
            reply = f"{_THINK}<true or false>" if self.reasoning else f"Reply with {_VERDICT}"
            return f"{title}Statement: ", f"\nAccording to the table, is it true? {reply}"
        reply = f"{_THINK}<the value only; put | between several>" if self.reasoning else f"Reply with {_SHORT}"
        return f"{title}Question: ", f"\nUse the table. {reply}"

    @cached_property
    def prompt(self) -> Prompt:
        """Write the system message, the table and the question.

        All that depends on the style follows the table, so the two styles share their beginning.
        """
        out, (before, after) = Writer(), self._request()
        out.write(SYSTEM, "system")
        out.write("\n\n")
        with out.span("user"):
            if self.question.table:
                out.write("Table:\n")
                out.write(render(self.question.table, self.format), "table")
            with out.span("question"):
                out.write(before)
                out.write(self.question.question, "wording")
                out.write(after)
        out.write("\nReasoning:" if self.reasoning else "\nAnswer:")
        text = out.finish()
        return Prompt(text, text.spans, chat=True)

    def read(self, response: str, finished: bool = True) -> Answer:
        """Find the final answer in a response, and judge it.

        The final answer is a direct response's first line, from "answer is" if it says so. After reasoning it is
        the line after the first "Answer:", or else after the last "answer is"; in arithmetic, the number after
        "####". A response that the token limit cut off has none, unless it had given a direct verdict and was only
        explaining it.
        """
        direct_verdict = self.question.source == "tabfact" and not self.reasoning
        if not finished and not (direct_verdict and opens_with_verdict(response)):
            return Answer("cut off")
        if self.question.table is None:
            found = find_final_number(response)
        elif self.reasoning:
            found = find_reasoned_answer(response)
        else:
            found = find_direct_answer(response)
        if not found:
            return Answer("no final answer")
        built_in = self.format if isinstance(self.format, str) else None
        if self.question.source == "tabfact":
            items, span = read_verdict(response, *found.span(1))
        else:
            items, span = read_items(found[1], built_in), Span(*found.span(1))
        for typed in (items, *literal_readings(found[1], built_in)):
            reading = tuple(self._escaped_cells.get(item, item) for item in typed)
            if reading and is_correct(self.question, reading):
                return Answer("right", reading, span)
        if not items:
            return Answer("no final answer")
        if self._sentence_holds_answer(found[1]):
            return Answer("in a sentence", items, span)
        return Answer("wrong", items, span)

    @cached_property
    def _escaped_cells(self) -> dict[str, str]:
        """Map each cell as a format of the user's own wrote it to its text, since a response may copy the escapes."""
        table = self.question.table
        if isinstance(self.format, str) or self.format.escape is None or table is None:
            return {}
        return {self.format.escape(text): text for row in (table.header, *table.rows) for text in row}

    def _sentence_holds_answer(self, line: str) -> bool:
        """Say whether `line` holds the right answer among other words.

        No benchmark accepts such a reply, but it is a failure of format rather than of reading.
        """
        if self.question.source in ("tabfact", "gsm8k") or "|" in line:
            return False
        answers = self.question.answers
        found = all(re.search(rf"(?<![\w.,-]){re.escape(one)}(?![.,]?\w)", line, re.IGNORECASE) for one in answers)
        return found and len(line.split()) > len(" ".join(answers).split()) + 1


def pose(
    example: Question | Lookup, format: str | Format = "markdown", reasoning: bool = False, limits: Limits = LIMITS
) -> Posed:
    """Prepare a question in one format and style. A question with no table is always worked step by step."""
    check_format(format)
    if min(limits) < 1:
        raise InputError(f"A response needs room for at least 1 token; got {tuple(limits)}.")
    limits = Limits(*(count("A response's limit", limit, MOST_NEW_TOKENS) for limit in limits))
    if isinstance(example, Lookup):
        question = Question(example.id, "generated", str(example.question), example.answers, example.table)
        cell = example.cell if example.task == "single" else None
    elif isinstance(example, Question):
        question, cell = example, example.answer_cell
    else:
        raise InputError(f"Expected questions from cm.read_benchmark or cm.generate, not {type(example).__name__}.")
    reasoning = reasoning or question.table is None
    limit = limits.reasoning if reasoning else limits.answer
    return Posed(question, format, reasoning, limit, cell, example if isinstance(example, Lookup) else None)


def segment_of_tokens(tokens: Tokens) -> Int[np.ndarray, " position"]:
    """Return each token's index in `SEGMENTS`.

    A token that straddles two goes to the table before the question, and to either before the template, which takes
    all that is left.
    """
    segment = np.full(len(tokens), SEGMENTS.index("template"))
    for name in ("system", "question", "table"):
        if name in tokens.text.spans:
            segment[tokens.touching(name)] = SEGMENTS.index(name)
    return segment
