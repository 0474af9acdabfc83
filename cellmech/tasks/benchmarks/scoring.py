"""Each benchmark's rule for comparing a prediction with the gold answer."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from cellmech.tasks.benchmarks.normalise import ascii_punctuation, normalise, parse_number, unquote

_Date = tuple[int | None, int | None, int | None]

_WTQ_TOLERANCE = 1e-6
_HITAB_TOLERANCE = 1e-5
_DATE = re.compile(r"(\d{1,9}|xx|xxxx)-(\d{1,2}|xx)-(\d{1,2}|xx)")
_AMOUNT = re.compile(
    r"(?P<before>[-+($ ]*)"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)(?:\.\d+)?|\.\d+)"
    r"(?P<after>[)%¢ ]*)"
)
_GSM8K_MARKER = "#### "
_GSM8K_ANSWER = re.compile(_GSM8K_MARKER + r"(-?[0-9.,]+)")
_TABFACT_LABELS = {
    **dict.fromkeys(("1", "true", "yes", "entailed"), "1"),
    **dict.fromkeys(("0", "false", "no", "refuted"), "0"),
}


class _WtqItem(NamedTuple):
    text: str
    value: float | _Date | None

    def matches(self, other: "_WtqItem") -> bool:
        if self.text == other.text:
            return True
        if isinstance(self.value, float) and isinstance(other.value, float):
            return abs(self.value - other.value) < _WTQ_TOLERANCE
        return self.value is not None and self.value == other.value


def wtq_matches(gold: Sequence[str], canonical: Sequence[str], predicted: Sequence[str]) -> bool:
    """Compares the items as sets. A gold item's number or date comes from `canonical`, a prediction's from itself."""
    wanted = _distinct_items(zip(gold, canonical or gold, strict=True))
    given = _distinct_items((text, text) for text in predicted)
    return len(wanted) == len(given) and all(any(map(item.matches, given)) for item in wanted)


def _distinct_items(texts: Iterable[tuple[str, str]]) -> list[_WtqItem]:
    items: dict[object, _WtqItem] = {}
    for text, canonical in texts:
        item = _WtqItem(normalise(text), _number_or_date(canonical or text))
        items.setdefault(item.text if item.value is None else item.value, item)
    return list(items.values())


def _number_or_date(text: str) -> float | _Date | None:
    date = _DATE.fullmatch(text.strip().lower())
    if date is None:
        return parse_number(text)
    year, month, day = (None if "x" in part else int(part) for part in date.groups())
    if month is None and day is None:
        return None if year is None else float(year)
    possible = (month is None or 1 <= month <= 12) and (day is None or 1 <= day <= 31)
    return (year, month, day) if possible else None


def hitab_matches(gold: str, predicted: str) -> bool:
    wanted, given = _hitab_value(gold), _hitab_value(predicted)
    if isinstance(wanted, float) and isinstance(given, float):
        return abs(wanted - given) < _HITAB_TOLERANCE
    return wanted == given


def _hitab_value(text: str) -> float | str:
    bare = text.strip().removeprefix("(")
    bare = bare[:-1] if bare.endswith(("%", ")")) else bare
    number = parse_number(bare.replace(",", ""))
    return normalise(text) if number is None else number


class _Amount(NamedTuple):
    value: Decimal
    unit: str


def aitqa_matches(gold: str, predicted: str) -> bool:
    """Says whether two answers are the same text or the same amount. A unit may be left out, but a sign may not."""
    gold, predicted = _plain(gold), _plain(predicted)
    wanted, given = _amount(gold), _amount(predicted)
    if wanted is None or given is None:
        return gold == predicted
    units_clash = wanted.unit and given.unit and wanted.unit != given.unit
    return wanted.value == given.value and not units_clash


def _plain(text: str) -> str:
    text = " ".join(ascii_punctuation(text).casefold().split())
    # The full stop can fall on either side of a closing quote.
    return unquote(text.removesuffix(".")).removesuffix(".").strip() or text


def _amount(text: str) -> _Amount | None:
    match = _AMOUNT.fullmatch(text)
    if match is None:
        return None
    marks = match["before"] + match["after"]
    sign = "".join(mark for mark in marks if mark in "+-()")
    unit = "".join(mark for mark in marks if mark in "$%¢")
    if sign not in ("", "+", "-", "()") or len(unit) > 1:
        return None
    value = Decimal(match["digits"].replace(",", ""))
    return _Amount(value.copy_negate() if sign in ("-", "()") else value, unit)


def tabfact_matches(gold: str, predicted: str) -> bool:
    return _TABFACT_LABELS.get(_plain(predicted)) == gold


def gsm8k_answer(text: str) -> str | None:
    """Finds the first number that directly follows `#### `, without its commas, or None if there is none."""
    match = _GSM8K_ANSWER.search(text)
    return match[1].replace(",", "") if match else None


def gsm8k_matches(gold: str, predicted: str) -> bool:
    """Says whether two answers, each as it follows the marker, are the same.

    They are compared as strings, so 18.0 is not 18.
    """
    wanted, given = (gsm8k_answer(_GSM8K_MARKER + text.strip()) for text in (gold, predicted))
    return given is not None and given == wanted
