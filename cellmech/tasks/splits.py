"""Dividing examples by their table, so that no table is on both sides."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from scipy.stats import qmc

from cellmech.errors import NoExamplesError
from cellmech.hashing import fraction

# A study chooses heads on this share of its tables, and tests them on the rest.
CHOOSING = 0.5

Rule = Literal["dealt", "hashed"]
"""Tables are dealt in their order. A study begun under format 1 goes on dividing them by a hash of each."""

Purpose = Literal["split", "keys"]
"""Divisions for different purposes cut across each other."""
_PURPOSES: tuple[Purpose, ...] = ("split", "keys")


class Item(Protocol):
    """Anything that an analysis maps over: a lookup, a pair or a benchmark's question."""

    @property
    def id(self) -> str: ...

    @property
    def table_id(self) -> str: ...


ItemT = TypeVar("ItemT", bound=Item)


def _tables_of(items: Iterable[Item]) -> list[str]:
    return list(dict.fromkeys(item.table_id for item in items))


def _first_part(tables: Sequence[str], share: float, salt: Purpose, rule: Rule) -> set[str]:
    """Give each table a place between 0 and 1, and return those whose place is under `share`."""
    if rule == "hashed":
        places = [fraction(salt, table) for table in tables]
    else:
        # Every start of a Halton sequence is spread evenly: 0, 1/2, 1/4, 3/4, and so on.
        points = qmc.Halton(len(_PURPOSES), scramble=False).random(len(tables))
        places = points[:, _PURPOSES.index(salt)].tolist()
    return {table for table, place in zip(tables, places, strict=True) if place < share}


def split(
    items: Sequence[ItemT], share: float, salt: Purpose = "split", rule: Rule = "dealt"
) -> tuple[list[ItemT], list[ItemT]]:
    """Divide the items into those of `share` of the tables, and the rest.

    A table keeps its side when more are added at the end, and under one salt a smaller share lies within a larger one.
    """
    tables = _tables_of(items)
    first = _first_part(tables, share, salt, rule)
    if min(len(first), len(tables) - len(first)) < 2:
        sizes = f"{len(tables)} give {len(first)} and {len(tables) - len(first)}"
        raise NoExamplesError(f"Too few tables to split: {sizes}, and each side needs 2. Use more.")
    return [item for item in items if item.table_id in first], [item for item in items if item.table_id not in first]


@dataclass(frozen=True)
class Sides:
    """Which of a study's tables choose heads, and which test them. The default is format 1's, which stored none."""

    rule: Rule = "hashed"
    choosing: tuple[str, ...] = ()
    testing: tuple[str, ...] = ()

    @classmethod
    def of(cls, items: Iterable[Item], rule: Rule = "dealt") -> "Sides":
        """Divide the items' tables as `split` does."""
        tables = _tables_of(items)
        first = _first_part(tables, CHOOSING, "split", rule)
        return cls(rule, tuple(t for t in tables if t in first), tuple(t for t in tables if t not in first))

    @classmethod
    def stored_in(cls, manifest: Mapping[str, Any]) -> "Sides":
        if "split" not in manifest:
            return cls()
        stored = manifest["split"]
        return cls(stored["rule"], tuple(stored["choosing"]), tuple(stored["testing"]))

    def chooses(self, table: str) -> bool:
        """Say whether a table is on the choosing side. One that is not listed falls by its hash."""
        if table in self.choosing or table in self.testing:
            return table in self.choosing
        return bool(_first_part([table], CHOOSING, "split", "hashed"))
