"""What kind of answer one response is, for cells as people write them. It needs no model."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cellmech.tables.marked import HEADER
from cellmech.tables.names import fold
from cellmech.tables.table import Table
from cellmech.tasks.forms import same_value
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.own_prompt import TemplateLookup
from cellmech.tasks.scoring import ANOTHER_FORM, cells_saying, classify, classify_any_form, first_line

Cell = tuple[int, int]
_NUMBER_OR_WORD = re.compile(r"(?:(?<!\w)[-−–])?\d+(?:[., ]\d+)*|[^\W\d]+")


class Judgement(NamedTuple):
    """A judgement classes a response. `sources` are the other cells that hold a wrong answer, the likeliest first."""

    outcome: str
    sources: tuple[Cell, ...] = ()


def as_written(example: Lookup, cell: Cell) -> str:
    """Return a cell as the model sees it, with the format's escapes."""
    return example.prompt.part(("cell", *cell))


def _respelled(example: Lookup, spell: Callable[[Cell], str]) -> Lookup:
    rows, columns = example.table.shape
    header, *body = [[spell((row, column)) for column in range(columns)] for row in range(HEADER, rows)]
    return replace(example, table=Table(header, body, key=example.table.key))


def began_next_table(response: str) -> bool:
    """Say whether the model left the answer blank, and went on as after the demonstration."""
    return re.match(r"[ \t]*\n\s*(Table|Question):", response) is not None


def _left_blank(example: Lookup, response: str) -> bool:
    """Say whether the model gave no answer, which is not so if it merely begins its answer on a new line."""
    if response.partition("\n")[0].strip():
        return False
    if not response.strip() or began_next_table(response):
        return True
    # Only the standard prompt, as plain text, shows that the answer belongs on the first line.
    shown = not (example.chat or isinstance(example, TemplateLookup))
    return shown and not cells_saying(example.table, first_line(response), example.cell, same_value)


def _begins(text: str, said: str) -> bool:
    """Say whether `said` is the start of `text`. "120" is another number than "1200", and not its start."""
    return text.startswith(said) and not re.match(r"\d[., ]?\d", text[len(said) - 1 :])


def _is_later_part(text: str, said: str) -> bool:
    """Say whether `said` is whole numbers or words of `text`, after its first: "213" of "70-71-72=213", "7" of "T7"."""
    pieces = list(_NUMBER_OR_WORD.finditer(text))[1:]
    ends = {piece.end() for piece in pieces} | {len(text)}
    return any(text.startswith(said, piece.start()) and piece.start() + len(said) in ends for piece in pieces)


def judge(example: Lookup, response: str, finished: bool = True) -> Judgement:
    """Give a response one of the study's classes, or a finer name for what a study counts as not in the table.

    A cell may be given with the format's escapes or without them, and a number or a date in another form.
    """
    said, right = first_line(response), fold(example.answers[0])
    if not right and _left_blank(example, response):
        return Judgement("exact")
    if began_next_table(response):
        return Judgement("no answer")
    if not finished:
        return Judgement("cut off")
    if not said:
        return Judgement("no answer")
    grid = (*example.table.rows, example.table.header)
    written = _respelled(example, lambda cell: as_written(example, cell))
    folded = _respelled(example, lambda cell: fold(grid[cell[0]][cell[1]]))
    for spelled, text in ((example, said), (written, said), (folded, fold(said))):
        outcome = classify(spelled, text)
        if outcome == "exact":
            return Judgement("right but for case" if spelled is folded else "exact")
        if outcome != "not in table":
            return Judgement(outcome, tuple(cells_saying(spelled.table, text, example.cell)))
    outcome = classify_any_form(example, said)
    if outcome == ANOTHER_FORM:
        return Judgement(outcome)
    if outcome != "not in table":
        return Judgement(outcome, tuple(cells_saying(example.table, said, example.cell, same_value)))
    if any(_begins(fold(text), fold(said)) for text in (right, written.answers[0])):
        return Judgement("start of the cell")
    if _is_later_part(right, fold(said)):
        return Judgement("part of the cell")
    # "5" is not among the words of "4.5" or "-5".
    if right and re.search(rf"(?<![\w.,−–-]){re.escape(right)}(?![.,]?\w)", fold(said)):
        return Judgement("cell and more")
    return Judgement("not in table")
