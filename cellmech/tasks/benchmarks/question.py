"""A question with its gold answer, and whether a prediction is right."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cellmech.errors import InputError
from cellmech.tables.table import Table
from cellmech.tasks.benchmarks import scoring
from cellmech.tasks.benchmarks.blocks import block_origins

_RULES = {
    "hitab": scoring.hitab_matches,
    "aitqa": scoring.aitqa_matches,
    "tabfact": scoring.tabfact_matches,
    "gsm8k": scoring.gsm8k_matches,
    "generated": scoring.aitqa_matches,
}
_COUNTING = re.compile(r"\b(how many|number of)\b", re.IGNORECASE)
_SOURCES = ("wtq", *_RULES)


@dataclass(frozen=True)
class Question:
    """One question. `answers` are the parts of a single gold answer, not alternatives.

    `source` picks the scoring rule. `canonical` is for WikiTableQuestions alone: each answer as a plain
    number or date, where it is one.
    """

    id: str
    source: str
    question: str
    answers: tuple[str, ...]
    table: Table | None = None
    canonical: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.source not in _SOURCES:
            raise InputError(f"Unknown source {self.source!r}. Choose from {', '.join(_SOURCES)}.")
        object.__setattr__(self, "answers", _as_items(self.answers, "answers"))
        object.__setattr__(self, "canonical", _as_items(self.canonical, "canonical"))
        if not self.answers:
            raise InputError(f"Question {self.id!r} has no answer. Give at least one.")
        if self.canonical and len(self.canonical) != len(self.answers):
            raise InputError(f"Question {self.id!r} needs one canonical value for each answer, or none.")

    @cached_property
    def answer_cell(self) -> tuple[int, int] | None:
        """Finds the (row, column) of the only body cell or merged block that would be scored as the answer.

        This goes by text. WikiTableQuestions has many counts, which often equal some row's number, so there a question
        that may ask for one has no cell.
        """
        if self.table is None or len(self.answers) != 1 or self.source in ("tabfact", "gsm8k"):
            return None
        if self.source == "wtq" and self.answers[0].isdecimal() and _COUNTING.search(self.question):
            return None
        origins = block_origins(self.table.merges)
        matches = set()
        for row, cells in enumerate(self.table.rows):
            for column, text in enumerate(cells):
                if text.strip() and is_correct(self, [text]):
                    matches.add(origins.get((row, column), (row, column)))
        return matches.pop() if len(matches) == 1 else None


def is_correct(question: Question, predicted: Sequence[str]) -> bool:
    """Says whether the answer items taken from a response are right, by the rule of the question's benchmark."""
    items = _as_items(predicted, "predicted")
    if question.source == "wtq":
        return scoring.wtq_matches(question.answers, question.canonical, items)
    return len(items) == len(question.answers) and all(map(_RULES[question.source], question.answers, items))


def _as_items(items: Sequence[str], name: str) -> tuple[str, ...]:
    # A bare string is a sequence of strings too, and would be scored letter by letter.
    listed = tuple(items)
    if isinstance(items, str) or not all(isinstance(item, str) for item in listed):
        raise InputError(f"`{name}` must be a list of strings, such as ['42'], but is {items!r}.")
    return listed
