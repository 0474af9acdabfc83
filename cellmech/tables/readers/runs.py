"""Join the pieces of a styled cell, so that a raised, lowered or struck-out piece does not become part of a number."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

Style = Literal["plain", "raised", "lowered", "struck"]

_SIGNED_OR_NUMERIC = re.compile(r"[-+−–]\w|[.,]?\d")
_SINGLE_TERM = re.compile(r"[-+−–]?\w+(\.\d+)?")
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th")


class Run(NamedTuple):
    """A nudged run is only moved up or down, which means something just where it would extend a number."""

    text: str
    style: Style = "plain"
    is_nudged: bool = False


def join_runs(runs: Iterable[Run]) -> str:
    """Writes runs as plain text: 10^6, 101_2, 3 1/2 and ~~10~~12. H2O, 1st and Paris[1] need no mark."""
    # Editors cut one exponent into several runs, such as its sign and its digits.
    groups = groupby((run for run in runs if run.text), lambda run: run[1:])
    filled = [Run("".join(run.text for run in group), *look) for look, group in groups]
    written, needs_gap = [""], False
    for index, run in enumerate(filled):
        after_digit = written[-1][-1:].isdecimal()
        if run.is_nudged and not after_digit:
            text = run.text
        elif run.style == "raised" and _is_over_denominator(filled[index + 1 : index + 3]):
            text = f" {run.text}" if after_digit else run.text
        else:
            text = _marked(run, after_digit)
        written.append(f" {text}" if needs_gap and text[0].isdecimal() else text)
        needs_gap = run.style in ("raised", "lowered") and text[-1].isalnum()
    return "".join(written)


def _is_over_denominator(following: list[Run]) -> bool:
    is_slash_then_lowered = [run.style for run in following] == ["plain", "lowered"]
    return is_slash_then_lowered and following[0].text.strip() in ("/", "\N{FRACTION SLASH}")


def _marked(run: Run, after_digit: bool) -> str:
    term = run.text.strip()
    is_numeric = _SIGNED_OR_NUMERIC.match(term) is not None
    extends_number = after_digit and (is_numeric or term[:1].isalpha()) and term.lower() not in _ORDINAL_ENDINGS
    grouped = term if _SINGLE_TERM.fullmatch(term) else f"({term})"
    if run.style == "raised" and (is_numeric or extends_number):
        return run.text.replace(term, f"^{grouped}")
    if run.style == "lowered" and extends_number:
        return run.text.replace(term, f"_{grouped}")
    if run.style == "struck" and any(map(str.isdecimal, term)):
        return run.text.replace(term, f"~~{term}~~")
    return run.text
