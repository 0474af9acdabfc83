"""The terms in which a step states its cost: passes over tables of this study's size, at this machine's rate."""

from collections.abc import Callable
from dataclasses import dataclass

from cellmech.study.settings import Settings
from cellmech.tasks.axes import Axis
from cellmech.tasks.counterfactuals import Protocol

# Tokens from the asked names to the prompt's end, and in a lookup's answer.
QUESTION_TOKENS, ANSWER_TOKENS = 14, 5


@dataclass(frozen=True)
class Rates:
    """Seconds for a token of a typical prompt, and for one decode step of a whole batch."""

    token: float
    step: float


@dataclass(frozen=True)
class Load:
    """The sizes on which costs depend. Lengths are in tokens; a lookup's leaves out the shared demonstration."""

    settings: Settings
    rates: Rates
    layers: int
    heads: int
    lookup: float
    batch_tokens: float
    reread: float
    """The share of clean runs that are too many to keep, which is what reading one costs in passes."""
    questions: int
    question: float
    maths: int
    experts: bool
    share_with_gap: Callable[[Axis, Protocol], float]
    """Gives the share of such pairs that will be swept. The others are dropped after two passes."""

    @property
    def tables(self) -> int:
        return self.settings.tables

    @property
    def swaps(self) -> int:
        """Counts the tables that the costly sweeps use."""
        return min(self.tables, self.settings.swap_pairs or self.tables)

    @property
    def head_sets(self) -> int:
        """Counts a chosen set of heads and its random controls."""
        return 1 + self.settings.controls

    @property
    def tail(self) -> float:
        """Gives the share of a pass that the question takes."""
        return QUESTION_TOKENS / self.lookup

    def lookups(self, count: float, passes: float, answers: float = 0) -> float:
        """Returns the seconds for `count` lookups, each with that many passes and generated answers."""
        seconds = passes * self.lookup * self.rates.token
        if answers:
            batch = max(1.0, self.batch_tokens / self.lookup / (1 + answers / 4))
            seconds += ANSWER_TOKENS * (self.rates.step / batch + answers * self.rates.token)
        return count * seconds

    def sweeps(self, pairs: float, passes: float, axis: Axis, protocol: Protocol) -> float:
        """Returns the seconds for pairs that are patched inside the table, with `passes` for each that has a gap."""
        return self.lookups(pairs, 2 + self.share_with_gap(axis, protocol) * passes)

    def asking(self, count: float, length: float, passes: float, tokens: float, answers: float = 1) -> float:
        """Returns the seconds for `count` questions of some length, each with responses of that many tokens."""
        batch = min(max(count, 1), max(1.0, self.batch_tokens / (length + tokens) / answers))
        return count * ((passes * length + 2 * tokens * answers) * self.rates.token + tokens * self.rates.step / batch)


def free(load: Load) -> float:
    """Prices a step that only reads the results or records of others."""
    return 0
