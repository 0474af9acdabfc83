"""The questions under which a report groups the papers' claims and its analyses."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from cellmech.claims.registry import CLAIMS


class Topic(NamedTuple):
    """A topic's claims run from its `first_claim` to the next topic's. `analyses` holds patterns of their names."""

    question: str
    first_claim: str | None
    analyses: tuple[str, ...]


# In the order of the claims. An analysis goes to the first topic that matches it, so the last takes what is left.
TOPICS = (
    Topic("Can it find a cell, and how?", None, ("accuracy", "*-mechanism")),
    Topic("Does the work pass through three stages?", "stage-one-in-the-question", ("stages-*",)),
    Topic("Which heads move the answer?", "mover-heads-copy-the-cell", ("mover-*",)),
    Topic(
        "How is the question matched to the headers?",
        "row-names-come-to-match",
        ("binding", "*-alignment-heads", "*-ablation", "multi-row-*"),
    ),
    Topic(
        "Do heads single out the asked column?", "coordinate-heads-match-columns", ("*coordinate*", "multi-column-*")
    ),
    Topic("Can the lookup be steered to another column?", "a-unit-vector-steers", ("steering*",)),
    Topic("Does each cell know its row and column?", "columns-are-linearly-readable", ("probes-*",)),
    Topic("Does it find the cell by counting delimiters?", "delimiter-heads-set-the-column", ("*-index-*", "noise")),
    Topic("Which heads are enough?", "head-families-are-sufficient", ("*-sufficiency", "*-circuit")),
    Topic(
        "Where does attention go as it answers?", "attention-finds-the-cell", ("attention-dynamics", "attention-case")
    ),
    Topic("Which layers need to see the table?", "early-layers-need-the-table", ("table-masking*",)),
    Topic("Does attention predict the answer?", "attended-cells-hold-the-response", ("attention-answers",)),
    Topic("When is the prediction settled?", "predictions-settle-late", ("effective-depth",)),
    Topic("Do tables have experts of their own?", "experts-narrow-in-the-middle", ("*expert*",)),
    Topic("Does the table's format matter?", "html-spreads-attention", ("table-formats",)),
    Topic("Does reasoning help?", "reasoning-draws-attention-to-the-table", ("chain-of-thought", "input-designs")),
    Topic(
        "Do the heads that copy prose read tables?", "retrieval-heads-carry-the-table", ("retrieval-*", "table-heads")
    ),
    Topic("What else was measured?", None, ("*",)),
)


def claims_by_question() -> dict[str, list[str]]:
    """Lists the names of all claims, under the question that they answer."""
    opened_by = {topic.first_claim: topic.question for topic in TOPICS}
    grouped: dict[str, list[str]] = {}
    question = TOPICS[0].question
    for name in CLAIMS:
        question = opened_by.get(name, question)
        grouped.setdefault(question, []).append(name)
    return grouped


def analyses_by_question(names: Iterable[str]) -> dict[str, list[str]]:
    """Sorts analyses under their questions, and leaves out a question that has none."""
    grouped: dict[str, list[str]] = {topic.question: [] for topic in TOPICS}
    for name in names:
        topic = next(topic for topic in TOPICS if any(fnmatchcase(name, pattern) for pattern in topic.analyses))
        grouped[topic.question].append(name)
    return {question: own for question, own in grouped.items() if own}
