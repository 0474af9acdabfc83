"""A spreadsheet cell's value as text. openpyxl gives the number format, but does not apply it."""

import re
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from typing import NamedTuple

_SIGNIFICANT_DIGITS = 15  # All that a spreadsheet keeps, which hides the error in 0.1 + 0.2.
_LONGEST_FORMAT = 255
_TOKEN = re.compile(
    r"""
      "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^\]-]*)[^\]]*\]
    | [_*]. | \[[A-Za-z]+[0-9]*\]                         # padding and colours
    | (?P<digits>[0\#]+(?:,[0\#]+)*(?:\.0*\#*)?(?:E\+00)?)
    | (?P<literal>[-+$%():\ ]|[^\x00-\x7f])
    | (?P<unknown>.)
    """,
    re.VERBOSE | re.DOTALL,
)


class _Pattern(NamedTuple):
    prefix: str
    digits: str
    suffix: str
    scale: int


def shown_text(value: object, number_format: str) -> str:
    """Writes a cell's value as a spreadsheet shows it.

    Numbers follow their format. Dates are ISO 8601, since their look depends on the viewer's locale.
    """
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, datetime):
        is_date = value.time() == time() and "h" not in number_format.lower()
        return value.date().isoformat() if is_date else value.isoformat(" ", "seconds")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value < timedelta() else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")  # xlsx's escape for a carriage return.


def _section_for(value: float, sections: int) -> int:
    """Chooses among a number format's sections, which are for positive numbers, negative ones and zero."""
    if value < 0 and sections > 1:
        return 1
    if value == 0 and sections > 2:
        return 2
    return 0


def _number(value: float, number_format: str) -> str:
    stored = str(value) if isinstance(value, int) else f"{value:.{_SIGNIFICANT_DIGITS}g}"
    sections = number_format.split(";")
    section = _section_for(value, len(sections))
    has_condition = re.search(r"\[[<>=]", number_format)
    pattern = None if has_condition or len(number_format) > _LONGEST_FORMAT else _pattern(sections[section])
    if pattern is None:
        return stored
    digits = _digits(abs(Decimal(stored)) * pattern.scale, pattern.digits)
    sign = "-" if value < 0 and section == 0 and digits.strip("0.,") else ""
    return sign + pattern.prefix + digits + pattern.suffix


@lru_cache(maxsize=256)
def _pattern(section: str) -> _Pattern | None:
    """Reads a number format that is one run of digits with text around it.

    Any other, such as a fraction or a telephone number, gives None.
    """
    prefix, digits, suffix, scale = "", "", "", 1
    for token in _TOKEN.finditer(section):
        if token["unknown"] or (token["digits"] and digits):
            return None
        text = token["quoted"] or token["escaped"] or token["currency"] or token["literal"] or ""
        prefix, suffix = (prefix, suffix + text) if digits else (prefix + text, suffix)
        digits = digits or token["digits"] or ""
        scale *= 100 if token["literal"] == "%" else 1
    return _Pattern(prefix, digits, suffix, scale) if digits else None


def _digits(number: Decimal, pattern: str) -> str:
    whole_pattern, _, fraction_pattern = pattern.removesuffix("E+00").partition(".")
    with localcontext(rounding=ROUND_HALF_UP):
        if pattern.endswith("E+00"):
            mantissa, _, exponent = f"{number:.{len(fraction_pattern)}E}".partition("E")
            return f"{mantissa}E{int(exponent) if number else 0:+03d}"
        grouping = "," if "," in whole_pattern else ""
        whole, _, fraction = f"{number:{grouping}.{len(fraction_pattern)}f}".partition(".")
    whole = whole.lstrip("0").zfill(whole_pattern.count("0"))
    fraction = fraction.rstrip("0").ljust(fraction_pattern.count("0"), "0")
    return f"{whole}.{fraction}" if fraction else whole or "0"
