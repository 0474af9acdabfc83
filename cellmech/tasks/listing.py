"""Examples as users give them: one alone, a generator, or lists that were made apart and then joined."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from cellmech.arguments import MOST_EXAMPLES
from cellmech.errors import InputError
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import Pair
from cellmech.tasks.splits import ItemT


def _renamed(item: Any, name: str) -> Any:
    if isinstance(item, Lookup | Question):
        return replace(item, id=name)
    if isinstance(item, Pair) and item.origin:
        return replace(item, origin=replace(item.origin, clean=replace(item.origin.clean, id=name)))
    raise InputError(f"Two different examples have the same id, {item.id!r}. Give each its own.")


def as_sequence(items: Iterable[Any]) -> Sequence[Any]:
    """Draw all of a generator, since analyses pass over their examples more than once. A sequence stays as it is."""
    if isinstance(items, Sequence):
        return items
    drawn = list(islice(items, MOST_EXAMPLES + 1))
    if len(drawn) > MOST_EXAMPLES:
        raise InputError(f"A generator may give at most {MOST_EXAMPLES:,} examples; cut it with itertools.islice.")
    return drawn


def told_apart(items: Iterable[ItemT]) -> Sequence[ItemT]:
    """Give each example an id of its own: a second `0-1` becomes `0-1#2`. One that is there twice is refused."""
    given = as_sequence(items)
    taken = {item.id for item in given}
    if len(taken) == len(given):
        return given
    # A copy keeps what a list knows of its exclusions.
    distinct = copy.copy(given) if isinstance(given, list) else list(given)
    namesakes: dict[str, list[ItemT]] = {}
    for at, item in enumerate(given):
        earlier = namesakes.setdefault(item.id, [])
        if item in earlier:
            raise InputError(f"Two examples have the same id, {item.id!r}, and are alike. Drop the repeat.")
        earlier.append(item)
        if len(earlier) > 1:
            name = f"{item.id}#{len(earlier)}"
            while name in taken:
                name += "#"
            distinct[at] = _renamed(item, name)
    return distinct


def _listed(items: Any, kinds: tuple[type, ...], needs: str) -> Sequence[Any]:
    several = isinstance(items, Iterable) and not isinstance(items, str | Mapping)
    given = as_sequence(items) if several else [items]
    for item in given:
        if not isinstance(item, kinds):
            raise InputError(f"{needs}, not {type(item).__name__}.")
    return told_apart(given)


def listed_lookups(examples: Lookup | Iterable[Lookup]) -> Sequence[Lookup]:
    """Turn one lookup, or any iterable of them, into a sequence in which no two share an id."""
    return _listed(examples, (Lookup,), "This analysis needs lookups from cm.generate")


def listed_pairs(pairs: Pair | Iterable[Pair]) -> Sequence[Pair]:
    """Turn one pair, or any iterable of them, into a sequence in which no two share an id."""
    return _listed(pairs, (Pair,), "Patching needs pairs; make them with cm.counterfactuals or cm.Pair.from_text")


def listed_questions(questions: Question | Lookup | Iterable[Question | Lookup]) -> Sequence[Question | Lookup]:
    """Turn one question, or any iterable of them, into a sequence in which no two share an id."""
    return _listed(questions, (Question, Lookup), "Expected questions from cm.read_benchmark or cm.generate")
