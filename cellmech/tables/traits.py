"""What the built-in formats have in common and one of the user's own may lack, so that an analysis can ask for it."""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise, product
from typing import Literal

from cellmech.errors import InputError
from cellmech.tables.formats import SAMPLES, Format, render
from cellmech.tables.marked import HEADER, Marked
from cellmech.tables.table import Table

Trait = Literal["delimiters", "row order", "lines", "one header", "one key", "header first", "adjacent cells"]

_NEEDS: dict[Trait, str] = {
    "delimiters": "a delimiter after every cell, marked with out.delimiter",
    "row order": "the cells row by row, from left to right",
    "lines": "each row to begin on a new line",
    "one header": "each header written only once",
    "one key": "each key written only once",
    "header first": "the headers before all the cells",
    "adjacent cells": "the same separator, and nothing else, between a row's values",
}


def separators(text: Marked, row: int, columns: Iterable[int]) -> set[str]:
    """Give what stands between a row's neighbouring cells, without the padding that follows it."""
    spans = [text.spans["cell", row, column] for column in columns]
    between = [text[first.end : second.start] for first, second in pairwise(spans)]
    return {one.rstrip(" ") or one for one in between}


def _shown_by(text: Marked, table: Table) -> set[Trait]:
    height, width = table.shape
    body = list(product(range(height), range(width)))
    spans = [text.spans["cell", row, column] for row, column in body]
    copied_rows = {label[1] for label in text.spans if label[0] == "copy"}
    between_rows = [text[spans[at - 1].end : spans[at].start] for at in range(width, len(spans), width)]
    kinds = {one.strip(" ") for one in separators(text, 0, table.value_columns)}
    in_order = spans == sorted(spans)
    shown: dict[Trait, bool] = {
        "delimiters": all(("delimiter", *at) in text.spans for at in body),
        "row order": in_order,
        "lines": in_order and all("\n" in between for between in between_rows),
        "one header": HEADER not in copied_rows,
        "one key": copied_rows <= {HEADER},
        "header first": max(text.spans["cell", HEADER, column] for column in range(width)) < min(spans),
        "adjacent cells": in_order and len(kinds) == 1,
    }
    return {trait for trait, holds in shown.items() if holds}


@cache
def _traits(format: Format) -> set[Trait]:
    return set.intersection(*(_shown_by(render(table, format), table) for table in SAMPLES))


def has(format: str | Format, *traits: Trait) -> bool:
    """Say whether a format has all these traits. One of the user's own is judged by how it writes some samples."""
    return isinstance(format, str) or set(traits) <= _traits(format)


def require(analysis: str, formats: Iterable[str | Format], *traits: Trait) -> None:
    """Refuse, by the names of both, a format that lacks something which an analysis needs."""
    for format, trait in product(dict.fromkeys(formats), traits):
        if not has(format, trait):
            raise InputError(
                f"{analysis} cannot take the format {str(format)!r}, since it needs {_NEEDS[trait]}. "
                "Write the table that way, or use a built-in format."
            )
