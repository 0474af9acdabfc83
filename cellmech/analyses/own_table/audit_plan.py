"""Which of a sheet's cells an audit asks for, and which rows choose the layout. It needs no model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from cellmech.errors import InputError
from cellmech.tables.names import better_key, fold, quoted
from cellmech.tables.own_sheet import check_size
from cellmech.tables.table import Table

# The whole sheet is in every prompt, so time and memory grow with its length, however few cells are asked for.
MOST_TOKENS = 32_768
# Past these no layout fits in that many tokens, and they need no tokenizer.
MOST_CELLS = 25_000
MOST_CHARACTERS = 250_000
# Rows are the unit of every test, so a sample of a wide sheet gives up columns to keep this many.
SAMPLED_ROWS = 20


@dataclass(frozen=True)
class Plan:
    """A plan has the cells to ask for, in the sheet's order, and the reason for each row or column that has no usable
    name. The `choosing` rows choose a layout, and the other asked rows measure its gain.
    """

    cells: list[tuple[int, int]]
    choosing: list[int]
    unnamed_rows: dict[int, str]
    unnamed_columns: dict[int, str]
    askable: int

    @property
    def rows(self) -> list[int]:
        return sorted({row for row, _ in self.cells})

    @property
    def columns(self) -> list[int]:
        return sorted({column for _, column in self.cells})


def _unusable(names: Sequence[str], noun: str) -> dict[int, str]:
    """Give the reason for each name by which no question could ask, since it is empty or is another's too."""
    counts = Counter(map(fold, names))
    reasons = {}
    for index, name in enumerate(map(fold, names)):
        if not name:
            reasons[index] = f"its {noun} is empty"
        elif counts[name] > 1:
            reasons[index] = f"its {noun} is repeated"
    return reasons


def _sample(rows: list[int], columns: list[int], most: int, random: Random) -> list[tuple[int, int]]:
    """Draw at most `most` cells, in whole rows where enough of those fit. Every cell has the same chance."""
    count = min(len(rows), most, max(most // len(columns), SAMPLED_ROWS))
    in_a_row = min(len(columns), most // count)
    return sorted((row, column) for row in random.sample(rows, count) for column in random.sample(columns, in_a_row))


def plan_audit(table: Table, most_cells: int, seed: int) -> Plan:
    """Plan to ask for every value cell that a question can name, or for a sample if there are over `most_cells`."""
    check_size(table, "audit", MOST_CELLS, MOST_CHARACTERS)
    unnamed_rows, unnamed_columns = _unusable(table.row_headers, "key"), _unusable(table.header, "header")
    unnamed_columns.pop(table.key, None)
    rows = [row for row in range(len(table.rows)) if row not in unnamed_rows]
    columns = [column for column in table.value_columns if column not in unnamed_columns]
    if not rows:
        raise InputError(
            f"The sheet has no usable key: every name in the key column {quoted(table.header[table.key])} is empty "
            f"or repeated. {better_key(table)}"
        )
    if not columns:
        raise InputError(
            "The sheet has no column to ask for: beside the key column, one needs a header of its own. "
            "Check --header-row and --delimiter."
        )
    random = Random(f"audit {seed}")
    cells = _sample(rows, columns, most_cells, random)
    asked = sorted({row for row, _ in cells})
    choosing = sorted(random.sample(asked, len(asked) // 2))
    return Plan(cells, choosing, unnamed_rows, unnamed_columns, len(rows) * len(columns))
