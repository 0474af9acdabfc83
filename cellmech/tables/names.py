"""Find a row or a column by the name that a person typed."""

import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches

from cellmech.errors import InputError
from cellmech.tables.table import Table

_MOST_LISTED = 8
_LONGEST_SHOWN = 60


def find_row(table: Table, name: str) -> int:
    """Finds the index of the row whose key is `name`, regardless of case and spacing."""
    found = _matches(table.row_headers, name)
    if len(found) == 1:
        return found[0]
    key = quoted(table.header[table.key])
    if found:
        raise InputError(f"{len(found)} rows are named {quoted(name)} in the key column {key}. {better_key(table)}")
    missing = f"No row is named {quoted(name)} in the key column {key}."
    for column in table.value_columns:
        if len(_matches([row[column] for row in table.rows], name)) == 1:
            other = quoted(table.header[column])
            raise InputError(f"{missing} Column {other} holds it: pass --key {other}.")
    raise InputError(f"{missing} {_suggestion(table.row_headers, name)}")


def find_column(table: Table, name: str) -> int:
    """Finds the index of the column called `name`. A nested header also answers to its innermost level."""
    innermost = [path[-1] if path else "" for path in table.header_paths]
    found = _matches(table.header, name) or _matches(innermost, name)
    if len(found) == 1:
        return found[0]
    if not found:
        raise InputError(f"No column is named {quoted(name)}. {_suggestion(table.header, name)}")
    headers = [table.header[column] for column in found]
    distinct = len(set(headers)) == len(headers)
    remedy = f"Choose from {listed(headers)}." if distinct else "Give them different headers in the table."
    raise InputError(f"{len(found)} columns are named {quoted(name)}. {remedy}")


def fold(name: str) -> str:
    """Puts a name in the form that is compared, since nobody can type a header's line break or no-break space."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def quoted(name: str) -> str:
    """Writes a name for a message: short, and on one line."""
    text = str(name)
    return repr(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "...")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(quoted, names[:_MOST_LISTED]))
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED:,} more"


def _matches(names: Sequence[str], name: str) -> list[int]:
    typed = str(name)  # In a notebook, a year is easily passed as a number.
    wanted = fold(typed)
    found = [index for index, candidate in enumerate(names) if fold(candidate) == wanted]
    # Case still tells "mW" from "MW" in a table that has both.
    return [index for index in found if names[index].strip() == typed.strip()] or found


def _suggestion(names: Sequence[str], name: str) -> str:
    spellings = {fold(candidate): candidate for candidate in names if candidate.strip()}
    if not spellings:
        return "The table has no names there to choose from."
    wanted = fold(str(name))
    close = get_close_matches(wanted, spellings, n=1) or [s for s in spellings if wanted and wanted in s]
    if close:
        return f"Did you mean {quoted(spellings[close[0]])}?"
    return f"Choose from {listed(list(spellings.values()))}."


def better_key(table: Table) -> str:
    """Says what to do about a key column whose names do not tell the rows apart."""
    for column in table.value_columns:
        values = {fold(row[column]) for row in table.rows} - {""}
        if len(values) == len(table.rows) and table.header[column]:
            return f"Name rows by a column without repeats, such as --key {quoted(table.header[column])}."
    return "Rename one of them, or name rows by another column with --key."
