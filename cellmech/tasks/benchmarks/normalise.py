"""Answer text in a form that can be compared."""

import math
import re
import unicodedata

_ASCII_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2018\u2019`", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)
# Brackets that open the text are the answer itself, unless they hold only a footnote's number.
_TRAILING_NOTE = re.compile(r"(?:[•♦†‡*#+]|(?<=.)\[[^\]]*\]|\[\d+\]| \([^)]*\))\Z", re.DOTALL)


def ascii_punctuation(text: str) -> str:
    return text.translate(_ASCII_PUNCTUATION)


def unquote(text: str) -> str:
    """Takes off a pair of double quotes that encloses all of the text."""
    enclosed = text.count('"') == 2 and text[0] == text[-1] == '"'
    return text[1:-1] if enclosed else text


def normalise(text: str) -> str:
    """Makes the string by which WikiTableQuestions and HiTab compare answers."""
    letters = (char for char in unicodedata.normalize("NFKD", text) if unicodedata.category(char) != "Mn")
    text = ascii_punctuation("".join(letters))
    while (shorter := unquote(_TRAILING_NOTE.sub("", text.strip()).strip())) != text:
        text = shorter
    return " ".join(text.removesuffix(".").split()).lower()


def parse_number(text: str) -> float | None:
    """Reads the text, as it stands, as a finite number. "Nan" and "Infinity" are names, and "1_0" a code."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None
