"""One question put to the model in one format, and what its answer says."""

from dataclasses import dataclass, replace
from typing import Any

from cellmech.analyses.lookups.answering import ask
from cellmech.analyses.own_table.answer import as_written, judge
from cellmech.analyses.questions.observing import storable
from cellmech.engine.generation import Generation
from cellmech.errors import InputError
from cellmech.tables.formats import Format
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.prompt import Prompt
from cellmech.tasks.questions import LIMITS, pose
from cellmech.tasks.scoring import first_line
from cellmech.tasks.tokens import Encoder, Tokens

# The engine's check makes plain passes, whose memory grows with the square of this.
MAX_TOKENS = 8_192
# Room for a few words beyond the asked cell, so that a wordy answer can be recognised.
EXTRA_TOKENS = 16


@dataclass(frozen=True)
class Attempt:
    """An attempt is the question in one format. Free text has no `lookup`."""

    lookup: Lookup | None
    tokens: Tokens
    limit: int


def answer_limit(encoder: Encoder, lookup: Lookup, any_cell: int) -> int:
    """Count the tokens that an answer may take. `any_cell` is the number that the table's longest cell needs."""
    own = len(encoder.encode(f" {as_written(lookup, lookup.cell)}")) + EXTRA_TOKENS
    return max(own, min(any_cell, LIMITS.answer))


def make_attempt(encoder: Encoder, asked: Lookup | Question, format: str | Format, chat: bool) -> Attempt:
    """Tokenise the question, and refuse it if the table is too long."""
    unbounded = replace(encoder, context=None)
    if isinstance(asked, Lookup):
        lookup = replace(asked, format=format, chat=chat)
        any_cell = ask(unbounded, lookup)
        attempt = Attempt(lookup, any_cell.tokens, answer_limit(unbounded, lookup, any_cell.limit))
    else:
        prompt = pose(asked, format).prompt
        attempt = Attempt(None, unbounded.encode(Prompt(prompt, prompt.spans, chat)), LIMITS.answer)
    needed, room = len(attempt.tokens) + attempt.limit, min(MAX_TOKENS, encoder.context or MAX_TOKENS)
    if needed > room:
        bound = "the limit" if room == MAX_TOKENS else "the model's context"
        raise InputError(
            f"The table is too long to explain: with the question and answer it takes {needed:,} tokens, "
            f"and {bound} is {room:,}. Keep only the rows and columns that you need."
        )
    return attempt


def read_answer(generation: Generation, lookup: Lookup | None) -> dict[str, Any]:
    """Return what was `said`, its `outcome`, and the `sources`: the other cells that hold a wrong answer."""
    said = storable(first_line(generation.text))
    if lookup is None:
        return {"said": said, "outcome": "not judged" if generation.finished else "cut off", "sources": []}
    judgement = judge(lookup, generation.text, generation.finished)
    blank = judgement.outcome == "no answer" or (judgement.outcome == "exact" and not lookup.answers[0].strip())
    return {"said": "" if blank else said, **judgement._asdict()}
