"""Putting a question to a chat model in three segments, and reading the answer out of its response."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from cellmech.errors import InputError, check_choice
from cellmech.tables.formats import FORMATS, render
from cellmech.tables.marked import Span, Writer
from cellmech.tasks.benchmarks import Question, is_correct
from cellmech.tasks.benchmarks.scoring import tabfact_matches
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.prompt import Prompt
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

# The marker must open a line or a sentence: "To find the answer:" introduces the reasoning.
_MARKED = re.compile(r"(?:^|[.!?] )[ *#]*(?:(?:the )?final )?answer\**:[\s*]*([^\s*].*)", re.IGNORECASE | re.MULTILINE)
_IN_PROSE = re.compile(r"answer is\b[:\s*]*([^:\s*].*)", re.IGNORECASE)
_NUMBER = re.compile(r"####\s*\$?(-?\d[\d,]*(?:\.\d+)?)")
_WHOLE_VERDICT = re.compile(r"[\s*]*(?:true|false)\**[.,!]", re.IGNORECASE)
_LATER_VERDICT = re.compile(r"\b(not |\w+n['’]t )?(true|false)\b", re.IGNORECASE)
_ECHOED_FORM = re.compile(r"\W*true or false", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_FIRST_LINE = re.compile(r"\s*(\S.*)")


class Limits(NamedTuple):
    """How many new tokens a direct answer, and a step-by-step one, may take."""

    answer: int = 64
    reasoning: int = 512


LIMITS = Limits()


class Answer(NamedTuple):
    """`span` is where the final answer lies in the response, if it has one."""

    outcome: str
    items: tuple[str, ...] = ()
    span: Span = Span(0, 0)


@dataclass(frozen=True)
class Posed:
    """A question in one format and style. `cell` is the one cell that holds its answer, if there is one."""

    question: Question
    format: str
    reasoning: bool
    limit: int
    cell: tuple[int, int] | None

    @property
    def id(self) -> str:
        return f"{self.question.id} {self.format} {'reasoning' if self.reasoning else 'direct'}"

    @property
    def table_id(self) -> str:
        """A question with no table is its own unit of statistics."""
        return self.question.table.id if self.question.table else self.question.id

    @property
    def chance(self) -> float:
        """The accuracy of tossing a coin, or of guessing a row in the right column."""
        if self.question.source == "tabfact":
            return 0.5
        return 1 / len(self.question.table.rows) if self.question.table and self.cell else 0.0

    def _request(self) -> tuple[str, str]:
        """The text before the question's own words, and after them."""
        table = self.question.table
        if table is None:
            return "Problem: ", f"\n{_CALCULATE}"
        title = f"The table's title is: {table.title}\n" * bool(table.title)
        if self.question.source == "tabfact":
            reply = f"{_THINK}<true or false>" if self.reasoning else f"Reply with {_VERDICT}"
            return f"{title}Statement: ", f"\nAccording to the table, is it true? {reply}"
        reply = f"{_THINK}<the value only; put | between several>" if self.reasoning else f"Reply with {_SHORT}"
        return f"{title}Question: ", f"\nUse the table. {reply}"

    @cached_property
    def prompt(self) -> Prompt:
        """All that depends on the style follows the table, so the two styles share their beginning."""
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
        """The final answer is a direct response's first line, from "answer is" if it says so. After
        reasoning it is the line after the first "Answer:", or else after the last "answer is"; in
        arithmetic, the number after "####". A response that the token limit cut off has none, unless it
        had given a direct verdict and was only explaining it.
        """
        direct_verdict = self.question.source == "tabfact" and not self.reasoning
        if not finished and not (direct_verdict and _WHOLE_VERDICT.match(response)):
            return Answer("cut off")
        if self.question.table is None:
            found = _NUMBER.search(response)
        elif self.reasoning:
            found = _MARKED.search(response) or [None, *_IN_PROSE.finditer(response)][-1]
        else:
            line = _FIRST_LINE.match(response)
            found = line and (_IN_PROSE.search(response, 0, line.end()) or line)
        if not found:
            return Answer("no final answer")
        if self.question.source == "tabfact":
            items, span = _verdict(response, *found.span(1))
        else:
            items, span = _items(found[1], self.format), Span(*found.span(1))
        if not items:
            return Answer("no final answer")
        miss = "in a sentence" if self._sentence_holds_answer(found[1]) else "wrong"
        return Answer("right" if is_correct(self.question, items) else miss, items, span)

    def _sentence_holds_answer(self, line: str) -> bool:
        """No benchmark accepts such a reply, but it is a failure of format rather than of reading."""
        if self.question.source in ("tabfact", "gsm8k") or "|" in line:
            return False
        answers = self.question.answers
        found = all(re.search(rf"(?<![\w.,-]){re.escape(one)}(?![.,]?\w)", line, re.IGNORECASE) for one in answers)
        return found and len(line.split()) > len(" ".join(answers).split()) + 1


def _unescaped(text: str, format: str) -> str:
    if format == "html":
        return html.unescape(text)
    return text.replace('""', '"') if format == "csv" else re.sub(r'\\(["\\])', r"\1", text)


def _items(line: str, format: str) -> tuple[str, ...]:
    """A cell may be copied with the format's escapes, which are undone."""
    parts = [_unescaped(part.replace("<br>", " ").replace("\\|", "|"), format) for part in re.split(r"(?<!\\)\|", line)]
    return tuple(filter(None, (part.strip().strip("*`").removesuffix(".").strip("*` ") for part in parts)))


def _verdict(response: str, start: int, end: int) -> tuple[tuple[str, ...], Span]:
    """An opening true, false, yes, no, 1 or 0; or else a later true or false, which "not" reverses. The span is
    the verdict's alone, without any explanation.
    """
    if echo := _ECHOED_FORM.match(response, start, end):
        start = echo.end()
    first = _WORD.search(response, start, end)
    if first and any(tabfact_matches(label, first[0]) for label in "01"):
        return (first[0],), Span(*first.span())
    if later := _LATER_VERDICT.search(response, start, end):
        return (str((later[2].lower() == "true") != bool(later[1])).lower(),), Span(*later.span())
    return (), Span(0, 0)


def reasoning_ended(response: str, arithmetic: bool = False) -> bool:
    """Whether the line with the final answer is complete."""
    found = (_NUMBER if arithmetic else _MARKED).search(response)
    return found is not None and "\n" in response[found.end() :]


def pose(
    example: Question | Lookup, format: str = "markdown", reasoning: bool = False, limits: Limits = LIMITS
) -> Posed:
    """A question with no table is always worked step by step."""
    check_choice("format", format, FORMATS)
    if min(limits) < 1:
        raise InputError(f"A response needs room for at least 1 token; got {tuple(limits)}.")
    if isinstance(example, Lookup):
        question = Question(example.id, "generated", str(example.question), example.answers, example.table)
        cell = example.cell if example.task == "single" else None
    elif isinstance(example, Question):
        question, cell = example, example.answer_cell
    else:
        raise InputError(f"Expected questions from cm.read_benchmark or cm.generate, not {type(example).__name__}.")
    reasoning = reasoning or question.table is None
    return Posed(question, format, reasoning, limits[reasoning], cell)


def segment_of_tokens(tokens: Tokens) -> Int[np.ndarray, " position"]:
    """Each token's index in `SEGMENTS`. A token that straddles two goes to the table before the question,
    and to either before the template, which takes all that is left.
    """
    segment = np.full(len(tokens), SEGMENTS.index("template"))
    for name in ("system", "question", "table"):
        if name in tokens.text.spans:
            segment[tokens.touching(name)] = SEGMENTS.index(name)
    return segment
