"""A spreadsheet's number as text. xlfmt applies number formats, and dates are written in ISO 8601."""

import math
import re
import unicodedata
from collections import Counter
from datetime import datetime, time, timedelta
from decimal import Decimal, localcontext
from functools import lru_cache
from typing import NamedTuple

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import from_excel
from xlfmt import format_value

_SIGNIFICANT_DIGITS = 15  # All that a spreadsheet keeps, which hides the error in 0.1 + 0.2.
_LONGEST_FORMAT = 255
_WIDEST_NUMBER = 1000  # Digits: the largest float, under the longest format.
_FIRST_REAL_DAY = 61  # Days before March 1900 are hours that ran past midnight.
_ACCOUNTING_WITH_CURRENCY = 44
_REGIONAL_DATES = {*range(27, 37), *range(50, 59), *range(71, 82)}  # East Asian and Thai.

_TEXT = r'"[^"]*"|\\.'
_NOT_CODE = re.compile(rf"{_TEXT}|[_*].|\[(?!h+\]|m+\]|s+\])[^\]]*\]|general", re.IGNORECASE)
_TO_REWRITE = re.compile(
    rf"""(?P<kept>{_TEXT}|\[(?!\$-)[^\]]*\]) | (?P<dropped>[_*].|\[[^\]]*\])
    | (?P<short_exponent>[Ee]\+0(?!0)) | (?P<optional_decimals>\.\#+(?![0?\#])) | (?P<general>(?i:general))""",
    re.VERBOSE,
)
_FRACTION_OF_SECOND = re.compile(r"s\W+0+")
# Some programs save a format's name, such as "Standard", whose letters would pass for a date's.
_NAME = re.compile(r"(?=.*[cloru])[^\W\d]+")
_END_OF_DECIMALS = "\0"
# xlfmt leaves the whole part out of a fraction such as ?/4, takes an unquoted unit for a date, and a lone comma for
# a division by 1,000.
_UNSUPPORTED = re.compile(r"(?:^|;)[^0#?;]*[0#?]+ */ *[1-9]|e(?![-+])|[dghmsy]| ,")


class _Format(NamedTuple):
    """`code` is what xlfmt is given, if anything. `time_code` is a date's or time's format, without its text."""

    code: str = ""
    time_code: str = ""


def built_in_format(number: int) -> str:
    if number == _ACCOUNTING_WITH_CURRENCY:  # openpyxl's copy lacks its semicolons.
        return BUILTIN_FORMATS[number].replace(")_(", ");_(")
    return "yyyy-mm-dd" if number in _REGIONAL_DATES else BUILTIN_FORMATS.get(number, "General")


def shown_number(saved: str, number_format: str, epoch: datetime, is_date: bool = False) -> str:
    """Writes a saved number as a spreadsheet shows it, unless that would hide it or its sign.

    Dates are ISO 8601, since their look depends on the viewer's locale.
    """
    try:
        value = float(saved)
    except ValueError:  # Text whose writer left out its type.
        return saved
    stored = saved.strip() if saved.strip(" -").isdecimal() else f"{value:.{_SIGNIFICANT_DIGITS}g}"
    code, time_code = _read_format(number_format)
    if not math.isfinite(value):
        return saved
    if time_code or is_date:
        try:
            return _moment(value, time_code or "y", epoch)
        except OverflowError:  # Such as 20240304, typed into a cell that is formatted as a date.
            return stored
    shown = _number(Decimal(stored), code) if code else ""
    return shown or stored


@lru_cache(maxsize=256)
def _read_format(number_format: str) -> _Format:
    if len(number_format) > _LONGEST_FORMAT or number_format.lower() in ("general", "@"):
        return _Format()
    bare = _NOT_CODE.sub(" ", number_format).lower()
    first = bare.partition(";")[0]
    if _NAME.fullmatch(first):
        return _Format()
    if re.search("[dmhys]", first) and not re.search("[0#?]", _FRACTION_OF_SECOND.sub("", first)):
        return _Format(time_code=first)
    return _Format() if _UNSUPPORTED.search(bare) else _Format(code=_TO_REWRITE.sub(_rewrite, number_format))


def _rewrite(token: re.Match[str]) -> str:
    """Drops padding, and steers xlfmt around four faults.

    It shows a bare locale as "$", gets the power wrong under 0.0E+0, loses the unit after decimals that are absent,
    and doubles the sign under -General.
    """
    if token["short_exponent"]:
        return "E+#"
    if token["optional_decimals"]:
        return f'{token[0].replace("#", "?")}"{_END_OF_DECIMALS}"'
    if token["general"]:
        return f'0.{"?" * _SIGNIFICANT_DIGITS}"{_END_OF_DECIMALS}"'
    return token["kept"] or ""


def _number(value: Decimal, code: str) -> str:
    """Applies a format. Gives no text where it shows neither a digit nor a word for the number, such as "nil"."""
    text = _formatted(value, code)
    if re.search(r"(?<![\d.])E[-+]?\d+", text) and not value:  # Only an exponent is left of 0 under #E+0.
        return ""
    if not re.search(r"\d", text):
        large = _formatted(Decimal(10) ** _SIGNIFICANT_DIGITS, code)
        unit = _marks(large) if re.search(r"\d", large) else Counter()
        return text if any(map(str.isalpha, _marks(text) - unit)) else ""
    # A format may show a negative number by its colour alone.
    if value < 0 and re.search("[1-9]", text) and not _has_sign(text, _formatted(-value, code)):
        return f"-{text.removeprefix('+')}"
    return re.sub("^- +", "-", text)


def _has_sign(negative: str, positive: str) -> bool:
    """Says whether a negative number has a mark that its positive lacks, other than a currency or a scale."""
    marks = _marks(negative) - _marks(positive)
    is_scaled = re.search(r"\d ?(k|m|b|bn|mm)$", negative, re.IGNORECASE)
    return any(
        not (mark in "%*" or unicodedata.category(mark) == "Sc" or (mark.isalpha() and is_scaled)) for mark in marks
    )


def _formatted(value: Decimal, code: str) -> str:
    with localcontext(prec=_WIDEST_NUMBER):
        text = format_value(value, code)
    text = re.sub(rf"\.? *{_END_OF_DECIMALS}", "", text).strip()
    # Each "?" without a digit leaves a space.
    return re.sub(" +", " ", text).replace("- ", "-") if "?" in code else text


def _marks(text: str) -> Counter[str]:
    return Counter(re.sub(r"[\d\s.,]", "", text))


def _moment(days: float, time_code: str, epoch: datetime) -> str:
    shows_fraction, shows_day = _FRACTION_OF_SECOND.search(time_code), re.search("[dy]|mmm", time_code)
    seconds = round(days * 86_400, 3) if shows_fraction else math.floor(days * 86_400 + 0.5)
    if "[" in time_code or (days < 0 and not shows_day):
        return _duration(seconds)
    if days < _FIRST_REAL_DAY and not shows_day:
        return (datetime.min + timedelta(seconds=seconds)).time().isoformat()
    moment = from_excel(seconds / 86_400, epoch)
    if isinstance(moment, time):
        return moment.isoformat()
    is_date = moment.time() == time() and "h" not in time_code
    return moment.date().isoformat() if is_date else moment.isoformat(" ")


def _duration(total: float) -> str:
    minutes, seconds = divmod(abs(total), 60)
    sign = "-" if total < 0 else ""
    return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
