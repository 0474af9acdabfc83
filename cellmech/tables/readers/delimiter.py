"""Find what separates a file's cells. CleverCSV ranks the candidates, and one with a serious rival is refused."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from clevercsv.detect_pattern import pattern_score
from clevercsv.dialect import SimpleDialect

from cellmech.errors import InputError

_USUAL = ",;\t"
_RARE = "|#"  # These are more often text, as in "Order #".
_SAMPLE_CHARACTERS = 200_000
_SAMPLE_ROWS = 200
# Comments, or a title over a blank line, whose punctuation says nothing about the table.
_PREAMBLE = re.compile(r"\n*(?:(?:#+ .*\n+)+|.+\n\n+(?=.+\n.))?")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


@dataclass(frozen=True)
class _Cut:
    """The first rows of a file, as one delimiter cuts them. A blank row has no cells."""

    delimiter: str
    rows: list[list[str]]

    @cached_property
    def top(self) -> int:
        """Finds the first row that is cut, which would be the header."""
        return next(index for index, cells in enumerate(self.rows) if len(cells) > 1)

    def widths(self, start: int) -> list[int]:
        return [len(cells) for cells in self.rows[start:] if cells]

    def is_even(self, start: int) -> bool:
        widths = set(self.widths(start))
        return len(widths) == 1 and widths != {1}

    def is_tight(self, start: int) -> bool:
        """Says whether a row is cut with no space after the delimiter. Prose would have one."""
        cells = self.rows[start] if start < len(self.rows) else []
        return len(cells) > 1 and not any(cell.startswith(" ") for cell in cells[1:])

    def heads_table(self, start: int) -> bool:
        """Says whether a row is cut tightly, and so are most below it. Some may be short."""
        below = self.widths(start + 1)
        return self.is_tight(start) and sum(width > 1 for width in below) * 2 > len(below)

    def cuts_names(self) -> bool:
        """Says whether the header comes apart in pieces that no one would call a column, such as ",Item"."""
        names = self.rows[self.top]
        if self.delimiter == "#" and any(name.endswith(" ") or not name for name in names):
            return True
        return any(name.count('"') % 2 or name.strip(" ").strip(_USUAL) != name.strip(" ") for name in names)


def find_delimiter(text: str) -> str:
    if hint := _EXCEL_HINT.match(text):
        return hint[1]
    sample = _PREAMBLE.sub("", text[:_SAMPLE_CHARACTERS], count=1)
    every = [_cut(sample, delimiter) for delimiter in _USUAL + _RARE]
    cuts = [cut for cut in every if any(len(cells) > 1 for cells in cut.rows)]
    if not cuts:
        raise InputError("It is unclear what separates its columns. Name the character with --delimiter.")
    likely = [cut for cut in cuts if not any(_rules_out(other, cut) for other in cuts)]
    scores = {cut.delimiter: pattern_score(sample, SimpleDialect(cut.delimiter, '"', "")) for cut in likely}
    best = max(likely, key=lambda cut: scores[cut.delimiter])
    # Hardly any text holds a tab, so it has no rivals.
    if any(cut.delimiter == "\t" and (cut is best or cut.heads_table(best.top)) for cut in likely):
        return "\t"
    for other in cuts:
        if other is not best and (other in likely or other.delimiter in _USUAL) and _is_rival(other, best):
            raise InputError(
                f"Both {best.delimiter!r} and {other.delimiter!r} could separate its columns. Choose with --delimiter."
            )
    return best.delimiter


def _cut(sample: str, delimiter: str) -> _Cut:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The parser proper reports it, if this is the delimiter.
        rows.extend(islice(csv.reader(io.StringIO(sample), delimiter=delimiter), _SAMPLE_ROWS))
    return _Cut(delimiter, rows)


def _rules_out(cut: _Cut, other: _Cut) -> bool:
    """Says whether one cut finds a sound header where the other finds a broken one, or only a title."""
    if cut.cuts_names():
        return False
    if other.cuts_names() and cut.top <= other.top:
        return cut.top == other.top or cut.heads_table(cut.top)
    reaches_other = len(cut.rows) > other.top and len(cut.rows[other.top]) > 1
    return cut.top < other.top and cut.delimiter != "#" and cut.heads_table(cut.top) and reaches_other


def _is_rival(other: _Cut, best: _Cut) -> bool:
    """Says whether another cut also gives a table. A rare or uneven one must give as many columns, or less prose."""
    start = best.top
    if other.delimiter in _USUAL and other.is_even(start):
        return True
    gives_table = other.is_even(start) or other.heads_table(start)
    return gives_table and (other.widths(start)[0] >= best.widths(start)[0] or not best.is_tight(start))
