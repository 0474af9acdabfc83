"""Numbers as users give them: NumPy's count as Python's, a fraction is never rounded, and a count has a limit."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any

from cellmech.errors import InputError

MOST_EXAMPLES = 100_000
MOST_CONTROLS = 1_000
MOST_WORKERS = 1_000
_MOST_LISTED = 100_000


def native(value: Any) -> Any:
    """Turn NumPy's and torch's values into Python's, inside lists, tuples and dictionaries too.

    They print differently, so they would seed another series and key other records.
    """
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map(native, value))
    if isinstance(value, dict):
        return {native(key): native(entry) for key, entry in value.items()}
    return value


def whole_number(name: str, value: Any) -> int:
    """Return `value` as an `int`, and refuse one that this would change, such as 1.5."""
    try:
        if isinstance(value, Integral) or int(value) == float(value):
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a whole number; got {native(value)!r}.")


def whole_numbers(name: str, values: Iterable[Any]) -> list[int]:
    """Return some whole numbers in rising order, each once. `name` is what one of them is called."""
    if not isinstance(values, Iterable):
        raise InputError(f"Expected a list of numbers, such as [{native(values)!r}]; got {native(values)!r}.")
    given = list(islice(values, _MOST_LISTED + 1))
    if len(given) > _MOST_LISTED:
        raise InputError(f"{name} is given more than {_MOST_LISTED:,} times, which is the limit; list fewer.")
    return sorted({whole_number(name, value) for value in given})


def count(name: str, value: Any, most: int, least: int = 1) -> int:
    """Return `value` as an `int`, and refuse one outside the limits before any work is done."""
    number = whole_number(name, value)
    if not least <= number <= most:
        raise InputError(f"{name} must be at least {least:,} and at most {most:,}; got {number:,}.")
    return number
