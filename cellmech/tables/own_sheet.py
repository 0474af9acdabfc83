"""A table as the user hands it over, to be explained or audited."""

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from cellmech.errors import InputError
from cellmech.tables.names import find_column
from cellmech.tables.readers import read_table
from cellmech.tables.table import Table

if TYPE_CHECKING:
    from pandas import DataFrame

# No table past these fits in the tokens that an explanation may take, and these need no tokenizer.
MAX_CELLS = 4_000
MAX_CHARACTERS = 60_000


def given_table(table: "Table | str | PathLike[str] | DataFrame", **reading: Any) -> Table:
    """Reads a file or a frame with the options of `read_table`. A `Table` takes only `key`."""
    if not isinstance(table, Table):
        return read_table(table, **reading)
    if set(reading) - {"key"}:
        raise InputError(f"A Table is already read, so it takes only `key`; got {', '.join(reading)}.")
    if reading.get("key") is None:
        return table
    return replace(table, key=find_column(table, reading["key"]))


def sizes(table: Table) -> tuple[int, int]:
    """Counts a table's cells and characters."""
    return len(table.rows) * len(table.header), sum(len(text) for row in (table.header, *table.rows) for text in row)


def check_size(table: Table, verb: str, most_cells: int, most_characters: int) -> None:
    """Refuses a table that is too long to put in a prompt, without waiting for a tokenizer."""
    cells, characters = sizes(table)
    for count, limit, unit in (
        (cells, most_cells, "cells"),
        (characters, most_characters, "characters"),
    ):
        if count > limit:
            raise InputError(
                f"The table is too long to {verb}: it has {count:,} {unit}, and the limit is {limit:,}, "
                "since all of it must fit in the model's context. Keep only the rows and columns that you need."
            )
