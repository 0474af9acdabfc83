"""Lists of examples that remember which others were left out, and why."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

from cellmech.tasks.splits import ItemT


class WithExclusions(list[ItemT]):
    """Examples, with the reason for each that was left out, by its id. Results count those among their exclusions.

    Lists that are joined with `+` keep them, and a slice is a plain list.
    """

    def __init__(self, items: Iterable[ItemT] = (), excluded: Mapping[str, str] | None = None) -> None:
        super().__init__(items)
        self.excluded = dict(excluded or {})

    def __iadd__(self, other: Iterable[Any]) -> Self:  # type: ignore[override]
        reasons = [*self.excluded.items(), *getattr(other, "excluded", {}).items()]
        self.extend(other)
        used = {getattr(item, "id", None) for item in self}
        self.excluded = {}
        for name, reason in reasons:
            # Lists that were made apart share ids, and an example that is used must not pass for an excluded one.
            while name in used or name in self.excluded:
                name += "*"
            self.excluded[name] = reason
        return self

    def __add__(self, other: list[Any]) -> list[Any]:
        return copy.copy(self).__iadd__(other)

    def __radd__(self, other: list[Any]) -> list[Any]:
        return type(self)(other).__iadd__(self)
