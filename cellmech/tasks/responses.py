"""Finding the final answer in the text of a model's response."""

import html
import re

from cellmech.tables.marked import Span
from cellmech.tasks.benchmarks.scoring import tabfact_matches

# The marker must open a line or a sentence: "To find the answer:" introduces the reasoning.
_MARKED = re.compile(r"(?:^|[.!?] )[ *#]*(?:(?:the )?final )?answer\**:[\s*]*([^\s*].*)", re.IGNORECASE | re.MULTILINE)
_IN_PROSE = re.compile(r"answer is\b[:\s*]*([^:\s*].*)", re.IGNORECASE)
_NUMBER = re.compile(r"####\s*\$?(-?\d[\d,]*(?:\.\d+)?)")
_WHOLE_VERDICT = re.compile(r"[\s*]*(?:true|false)\**[.,!]", re.IGNORECASE)
_LATER_VERDICT = re.compile(r"\b(not |\w+n['’]t )?(true|false)\b", re.IGNORECASE)
_ECHOED_FORM = re.compile(r"\W*true or false", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_FIRST_LINE = re.compile(r"\s*(\S.*)")


def find_direct_answer(response: str) -> re.Match[str] | None:
    """Match the first line, or what follows "answer is" in that line. Group 1 is the answer."""
    line = _FIRST_LINE.match(response)
    if line is None:
        return None
    return _IN_PROSE.search(response, 0, line.end()) or line


def find_reasoned_answer(response: str) -> re.Match[str] | None:
    """Match the line after the first "Answer:", or else after the last "answer is". Group 1 is the answer."""
    if marked := _MARKED.search(response):
        return marked
    in_prose = list(_IN_PROSE.finditer(response))
    return in_prose[-1] if in_prose else None


def find_final_number(response: str) -> re.Match[str] | None:
    """Match the number after "####". Group 1 is the number."""
    return _NUMBER.search(response)


def opens_with_verdict(response: str) -> bool:
    """Say whether the response opens with true or false, and a mark that shows the verdict to be complete."""
    return _WHOLE_VERDICT.match(response) is not None


def _unescaped(text: str, format: str | None) -> str:
    """Undo the escapes with which a built-in `format` writes a cell."""
    if format is None:
        return text
    if format == "html":
        return html.unescape(text)
    if format == "csv":
        return text.replace('""', '"')
    return re.sub(r'\\(["\\])', r"\1", text)


def _parts(line: str, format: str | None) -> list[str]:
    """Split an answer at its bars. A cell may be copied with the format's escapes, which are undone."""
    parts = re.split(r"(?<!\\)\|", line)
    return [_unescaped(part.replace("<br>", " ").replace("\\|", "|"), format).strip() for part in parts]


def read_items(line: str, format: str | None) -> tuple[str, ...]:
    """Split an answer at its bars, and strip each item of emphasis and a final full stop."""
    items = (part.strip("*`").removesuffix(".").strip("*` ") for part in _parts(line, format))
    return tuple(filter(None, items))


def literal_readings(line: str, format: str | None) -> list[tuple[str, ...]]:
    """List the answer's items as typed, and without emphasis alone, since a gold answer may end in "." or "*".

    The last reading is the whole line, since one may also hold a bar.
    """
    typed = tuple(filter(None, _parts(line, format)))
    return [typed, tuple(item.strip("*` ") for item in typed), (line.strip(),)]


def read_verdict(response: str, start: int, end: int) -> tuple[tuple[str, ...], Span]:
    """Read the verdict between `start` and `end`, and return it with its span, which leaves out any explanation.

    It is an opening true, false, yes, no, 1 or 0; or else a later true or false, which "not" reverses.
    """
    if echo := _ECHOED_FORM.match(response, start, end):
        start = echo.end()
    first = _WORD.search(response, start, end)
    if first and any(tabfact_matches(label, first[0]) for label in "01"):
        return (first[0],), Span(*first.span())
    if later := _LATER_VERDICT.search(response, start, end):
        is_true = later[2].lower() == "true"
        if later[1]:
            is_true = not is_true
        return ("true" if is_true else "false",), Span(*later.span())
    return (), Span(0, 0)


def reasoning_ended(response: str, arithmetic: bool = False) -> bool:
    """Say whether the line with the final answer is complete."""
    found = (_NUMBER if arithmetic else _MARKED).search(response)
    return found is not None and "\n" in response[found.end() :]
