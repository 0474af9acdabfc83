"""Ways to make attention and MLP units do exact work, from which the parts are put together."""

from collections.abc import Callable, Sequence

from cellmech.references.compiler import CONTEXT, SURE, frequency
from cellmech.references.wiring import ONE, Copy, Features, Match, Sum, Turning, Unit

FIRST: Sum = {"first": 1}
_RECENCY_PLANE = 2

Scores = tuple[Match | Turning, ...]


def any_of(*flags: str) -> Sum:
    """The sum of some flags, which is 1 where any is set if no two are ever set together."""
    return dict.fromkeys(flags, 1)


def times(features: Sum, factor: float) -> Sum:
    return {name: weight * factor for name, weight in features.items()}


def copy(source: str, target: str, share: float = 1) -> Copy:
    return Copy({source: share}, target)


def prefer(*flags: str, by: float) -> Match:
    """Raise a token's score for each of the flags that it has."""
    return Match(ONE, any_of(*flags), by)


def only_at(*flags: str, lead: float) -> Match:
    """Send every token that has none of the flags to the first token, which has nothing to copy."""
    return Match({**ONE, **times(any_of(*flags), -1)}, FIRST, lead)


def same(query: str, key: str, gain: float) -> Match:
    """Score the product of two codes."""
    return Match({query: 1}, {key: 1}, gain)


def nearest(query: str, key: str, gain: float, weight: str = "one") -> Scores:
    """Score `-gain * (query - key)²`, less the part that is the same for every key. The query may come multiplied
    by the feature `weight`, which then scales the score and leaves the winner alone.
    """
    return Match({query: 2}, {key: 1}, gain), Match({weight: -1}, {f"{key} squared": 1}, gain)


def latest(*flags: str, reach: int = CONTEXT, at: Sequence[str] = ()) -> Scores:
    """Attend to the latest token with one of the flags within `reach`, or else to the first token. On a slow plane,
    a query a quarter turn ahead of its key loses the same amount for each token between them.
    """
    keys = any_of(*flags)
    lead = SURE * (reach + 2)
    slope = Turning(({}, times(ONE, SURE / frequency(_RECENCY_PLANE))), (keys, {}), _RECENCY_PLANE)
    scores = Match(ONE, keys, lead), slope, prefer("first", by=SURE)
    return (*scores, only_at(*at, lead=2 * lead)) if at else scores


def decode_count(share: str, most: int, writes: Callable[[int], Features]) -> tuple[Unit, ...]:
    """Units that read `share`, which is 1 / (1 + n), and write `writes(n)`. Two ramps make a step, and the step at
    n adds what changes from n - 1, so that a small error in the share changes nothing.
    """
    units = [Unit(ONE, ONE, writes(0))]
    for n in range(1, most + 1):
        before, now = writes(n - 1), writes(n)
        steepness, middle = 6 * n * (n + 1), (1 / n + 1 / (n + 1)) / 2
        for sign in (1, -1):
            gate = {share: -steepness, "one": steepness * middle + sign / 2}
            units.append(Unit(gate, ONE, {name: sign * (now[name] - before[name]) for name in now}))
    return tuple(units)


def square(feature: str) -> Unit:
    return Unit({feature: 1}, {feature: 1}, {f"{feature} squared": 1})


def erase(feature: str) -> Unit:
    return Unit(ONE, {feature: 1}, {feature: -1})
