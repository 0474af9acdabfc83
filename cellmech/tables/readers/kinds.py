"""What sort of text a cell holds, as evidence of whether its row names the columns or fills them."""

import re
from collections.abc import Iterable

_YEAR = re.compile(r"(1[89]|20)\d\d")
_AMOUNT = re.compile(r"\W*+\d[\d,.' ]*+\W*+")


def is_year(text: str) -> bool:
    return _YEAR.fullmatch(text) is not None


def is_amount(text: str) -> bool:
    """Says whether a text is a number, with any sign or symbol. A year is not, since years often name columns."""
    return _AMOUNT.fullmatch(text) is not None and not is_year(text)


def is_quantity(text: str) -> bool:
    """Says whether a text is an amount, with or without a unit after it."""
    return is_amount(text) or is_amount(text.rpartition(" ")[0])


def stands_out(name: str, column: Iterable[str]) -> bool:
    """Says whether a text looks like the name of a column of figures, and not like one of its cells."""
    cells = [text for text in column if text]
    with_digits = sum(map(_has_digit, cells))
    if with_digits * 2 <= len(cells):
        return False
    if is_year(name):
        return not any(map(is_year, cells))
    if _has_digit(name):
        return not is_amount(name) and all(map(is_amount, cells))
    return bool(name) and name not in cells


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
