"""Dividing examples by their table, so that no table is on both sides."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from cellmech.errors import NoExamplesError
from cellmech.hashing import fraction

# A study chooses heads on this share of its tables, and tests them on the rest.
CHOOSING = 0.5


class Item(Protocol):
    """Anything that an analysis maps over: a lookup, a pair or a benchmark's question."""

    @property
    def id(self) -> str: ...

    @property
    def table_id(self) -> str: ...


ItemT = TypeVar("ItemT", bound=Item)


def in_first_part(table_id: str, share: float, salt: str = "split") -> bool:
    """Say whether a table falls in the first part of a split that gives that part `share` of all tables."""
    return fraction(salt, table_id) < share


def split(items: Sequence[ItemT], share: float, salt: str = "split") -> tuple[list[ItemT], list[ItemT]]:
    """Divide the items into those of about `share` of the tables, and the rest.

    A table's side never depends on the other tables, and under one salt a smaller share lies within a larger one.
    """
    first = [item for item in items if in_first_part(item.table_id, share, salt)]
    rest = [item for item in items if not in_first_part(item.table_id, share, salt)]
    sizes = [len({item.table_id for item in part}) for part in (first, rest)]
    if min(sizes) < 2:
        raise NoExamplesError(
            f"Too few tables to split: {sum(sizes)} give {sizes[0]} and {sizes[1]}, and each side needs 2. Use more."
        )
    return first, rest
