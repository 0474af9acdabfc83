"""Lookups drawn from real tables, whose cells repeat, are empty and run long."""

from collections.abc import Sequence
from random import Random
from typing import Any

from cellmech.arguments import MOST_EXAMPLES, count, native
from cellmech.errors import InputError
from cellmech.tables.formats import Format
from cellmech.tables.generator import Size, size_range
from cellmech.tables.table import Table
from cellmech.tasks.counterfactuals import nothing_left
from cellmech.tasks.exclusions import WithExclusions
from cellmech.tasks.listing import as_sequence
from cellmech.tasks.lookup import Demonstration, Lookup
from cellmech.tasks.templates import listed_templates


class Lookups(WithExclusions[Lookup]):
    """Lookups, with the reason for each draw that gave none."""


def _excerpt(table: Table, height: int, width: int, random: Random) -> tuple[Table, list[int], list[int]]:
    """Cut a smaller table from random rows and columns, and return it with their indices in `table`.

    They keep their order, except that the key column comes first.
    """
    rows = sorted(random.sample(range(len(table.rows)), min(height, len(table.rows))))
    others = table.value_columns
    columns = [table.key, *sorted(random.sample(others, min(width - 1, len(others))))]
    header = [table.header[column] for column in columns]
    body = [[table.rows[row][column] for column in columns] for row in rows]
    return Table(header, body), rows, columns


def draw_lookups(
    tables: Table | Sequence[Table],
    n: int = 100,
    rows: Size = (4, 20),
    columns: Size = (4, 20),
    seed: int = 0,
    *,
    format: str | Format = "markdown",
    chat: bool = False,
    templates: str | Sequence[str] | None = None,
    demonstration: Demonstration = None,
    transposed: bool = False,
) -> Lookups:
    """Draw up to `n` lookups, each on a random excerpt of one of the tables, taken in turn.

    The target is a cell that the question names without ambiguity and that an answer identifies. No cell is asked
    twice. The keywords are those of `generate`.
    """
    tables = [tables] if isinstance(tables, Table) else as_sequence(tables)
    if not all(isinstance(table, Table) for table in tables):
        raise InputError("Lookups are drawn from a list of cm.Table; read a file with cm.read_table first.")
    if not tables:
        raise InputError("No table was given to draw lookups from.")
    lookups, asked = Lookups(), set()
    wordings, seed = listed_templates(templates), native(seed)
    style: dict[str, Any] = {"format": format, "chat": bool(chat), "demonstration": demonstration, "seed": seed}
    for index in range(count("The number of lookups", n, MOST_EXAMPLES)):
        name, random = f"{seed}-{index}", Random(f"excerpt {seed} {index}")
        height = random.randint(*size_range("rows", rows))
        width = random.randint(*size_range("columns", columns))
        source = tables[index % len(tables)]
        table, kept_rows, kept_columns = _excerpt(source, height, width, random)
        usable = table.unambiguous_cells()
        if fresh := [(r, c) for r, c in usable if (source.id, kept_rows[r], kept_columns[c]) not in asked]:
            row, column = random.choice(fresh)
            asked.add((source.id, kept_rows[row], kept_columns[column]))
            lookup = Lookup(name, table, (row,), (column,), random.choice(wordings), **style)
            lookups.append(lookup.turned() if transposed else lookup)
        else:
            lookups.excluded[name] = "every cell was asked already" if usable else "no cell is unique and non-empty"
    if not lookups:
        raise nothing_left("lookup", lookups.excluded)
    return lookups
