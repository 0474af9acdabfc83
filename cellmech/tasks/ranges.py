"""The lookups that a model says it can answer, as its config says how many tokens it can read."""

from dataclasses import asdict, dataclass
from typing import Any

from cellmech.errors import Excluded, ModelError
from cellmech.tables.marked import HEADER, Marked

RANGE_KEY = "lookup_range"
_WORD_LISTS = ("row_headers", "column_headers", "values")


@dataclass(frozen=True)
class LookupRange:
    """A model that has this under `lookup_range` in its config answers only lookups within it.

    `columns` counts the key column, which comes first and whose header is among `row_headers`. `asked` is the most
    cells in one question. Whatever is `None` has no limit.
    """

    rows: int | None = None
    columns: int | None = None
    asked: int | None = None
    row_headers: frozenset[str] | None = None
    column_headers: frozenset[str] | None = None
    values: frozenset[str] | None = None

    @classmethod
    def from_json(cls, declared: Any) -> "LookupRange":
        try:
            limits: dict[str, Any] = {
                key: frozenset(limit) if key in _WORD_LISTS else int(limit) for key, limit in declared.items()
            }
            return cls(**limits)
        except (AttributeError, TypeError, ValueError):
            raise ModelError(
                f"The config's {RANGE_KEY} cannot be read. It may give numbers for rows, columns and asked, "
                f"and lists of words for {', '.join(_WORD_LISTS)}."
            ) from None

    def to_json(self) -> dict[str, Any]:
        declared = {key: value for key, value in asdict(self).items() if value is not None}
        return {key: sorted(value) if key in _WORD_LISTS else value for key, value in declared.items()}

    def check(self, prompt: Marked) -> None:
        """Exclude a prompt that lies beyond the range. Plain text poses no task, so it passes, named regions or not."""
        if all(label[0] == "region" for label in prompt.spans):
            return
        labels = [label for label in prompt.spans if isinstance(label, tuple)]
        cells = [label for label in labels if len(label) == 3 and label[0] == "cell"]
        asked = max(sum(label[0] == axis for label in labels) for axis in ("row", "column"))
        if not (cells and asked and "demonstration" in prompt.spans):
            raise Excluded("beyond the model's range: it only looks up cells (use lookups from cm.generate)")
        sizes = {
            "rows": (1 + max(row for _, row, _ in cells), self.rows),
            "columns": (1 + max(column for _, _, column in cells), self.columns),
            "asked cells": (asked, self.asked),
        }
        for what, (size, most) in sizes.items():
            if most is not None and size > most:
                raise Excluded(f"beyond the model's range of {most} {what} (use fewer)")
        if len({prompt.spans[cell] for cell in cells}) < len(cells):
            raise Excluded("beyond the model's range: cells are merged (use a format other than HTML)")
        for cell in cells:
            words = self._words_at(*cell[1:])
            if words is not None and prompt.part(cell) not in words:
                raise Excluded("beyond the model's range: it does not know the table's words (use cm.generate)")

    def _words_at(self, row: int, column: int) -> frozenset[str] | None:
        if column == 0:
            return self.row_headers
        return self.column_headers if row == HEADER else self.values
