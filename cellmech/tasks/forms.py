"""Whether two texts are one value in different forms. In doubt they are not, so that no wrong number is excused."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from cellmech.tables.names import fold

_WRAPPED = re.compile(r"""(\*\*|[*`"'])(?P<plain>.+)\1|“(?P<curly>.+)”""")
_DASHES = str.maketrans("−–", "--")
_CURRENCY_CODES = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_DIGITS = re.compile(r"(?P<before>[^\d.,]*)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?P<after>[^\d.,]*)")
# A pattern of digits, and its decimal mark. The first that fits counts, so "1,717" is read as in English.
# No whole part begins with 0, since "02134" is a code and not 2134.
_NOTATIONS = (
    (re.compile(r"(0|[1-9]\d*)?(\.\d+)?"), "."),
    (re.compile(r"[1-9]\d{0,2}([,' ])(\d{3}\1)*\d{3}(\.\d+)?"), "."),
    (re.compile(r"[1-9]\d?(,\d\d)+,\d{3}(\.\d+)?"), "."),
    (re.compile(r"(0|[1-9]\d*),\d+"), ","),
    (re.compile(r"[1-9]\d{0,2}([.' ])(\d{3}\1)*\d{3},\d+"), ","),
)
# How a sign stands around the digits, which are the 0.
_POSITIVE, _NEGATIVE = ("0", "+0"), ("-0", "0-", "(0)")
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"),
    *("%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y"),
)


class _Number(NamedTuple):
    """The unit is a currency's symbol, a per cent sign, or empty."""

    value: Decimal
    unit: str


def _size(digits: str) -> Decimal | None:
    for notation, mark in _NOTATIONS:
        if notation.fullmatch(digits):
            whole, _, fraction = digits.partition(mark)
            return Decimal(re.sub(r"\D", "", whole) + "." + fraction)
    return None


def _number(text: str) -> _Number | None:
    """Read a number that has nothing around it but a sign and one unit."""
    found = _DIGITS.fullmatch(text.translate(_DASHES))
    if not found or (size := _size(found["digits"])) is None:
        return None
    frame = f"{found['before']}0{found['after']}".replace(" ", "")
    for code, symbol in _CURRENCY_CODES.items():
        frame = frame.replace(code, symbol)
    unit = "".join(mark for mark in frame if mark == "%" or unicodedata.category(mark) == "Sc")
    frame = frame.replace(unit, "")
    if len(unit) > 1 or frame not in _POSITIVE + _NEGATIVE:
        return None
    return _Number(size.copy_negate() if frame in _NEGATIVE else size, unit)


def _same_number(first: _Number, second: _Number) -> bool:
    """A unit may be left out, but not exchanged, and a percentage may be given as a fraction."""
    bare, marked = sorted((first, second), key=lambda number: number.unit)
    if bare.unit:
        return bare == marked
    return bare.value == marked.value or (marked.unit == "%" and bare.value * 100 == marked.value)


def _date(text: str) -> datetime | None:
    """Read a day that has only one reading, which 03/04/2024 has not. Midnight adds nothing to it."""
    if not re.search(r"\b\d{4}\b", text) or len(re.findall(r"\d+", text)) < 2:
        return None
    day, readings = re.sub(r"[ T]00:00(:00)?$", "", text), set()
    for pattern in _DATES:
        with suppress(ValueError):
            readings.add(datetime.strptime(day, pattern))
    return readings.pop() if len(readings) == 1 else None


@lru_cache(maxsize=10_000)
def _value(text: str) -> _Number | datetime | str:
    """Read a text without its spacing, its final full stop, and any quotes or emphasis around it."""
    text = " ".join(text.split()).removesuffix(".")
    if wrapped := _WRAPPED.fullmatch(text):
        text = (wrapped["plain"] or wrapped["curly"]).removesuffix(".")
    # Case can be a factor of a billion, as in "5 mW" and "5 MW".
    has_unit = re.search(r"\d ?[^\W\d]{1,3}\b", text)
    return _number(text) or _date(text) or (text if has_unit else fold(text))


def same_value(said: str, text: str) -> bool:
    """Say whether `said` is `text` in this or another form: the same number or date, or the same words."""
    first, second = _value(said), _value(text)
    if isinstance(first, _Number) and isinstance(second, _Number):
        return _same_number(first, second)
    return first == second != ""
