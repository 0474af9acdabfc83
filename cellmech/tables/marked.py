"""Text that remembers where each of its parts was written, so that nothing is searched for afterwards."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

HEADER = -1
"""The row number of the header, in span labels."""

Label = str | tuple[str, int] | tuple[str, int, int] | tuple[str, int, int, int]
"""A segment such as `"table"`, an asked name such as `("row", 2)`, `("cell", row, column)`, or
`("copy", row, column, n)` for the nth time that a header or key is written again.
"""


class Span(NamedTuple):
    """Characters `start` up to, but not including, `end`."""

    start: int
    end: int


class Marked(str):
    """A string with labelled character spans."""

    spans: Mapping[Label, Span]

    def __new__(cls, text: str, spans: Mapping[Label, Span] | None = None) -> "Marked":
        marked = super().__new__(cls, text)
        marked.spans = dict(spans or {})
        return marked

    def part(self, label: Label) -> str:
        return self[slice(*self.spans[label])]

    def whole(self) -> tuple[str, list[tuple[Label, Span]]]:
        """Returns the text with its spans, for a digest, which would otherwise see only the text."""
        return self, list(self.spans.items())

    def between(self, start: int, end: int) -> "Marked":
        """Returns a slice, with the spans that lie inside it."""
        inside = {}
        for label, span in self.spans.items():
            if start <= span.start and span.end <= end:
                inside[label] = Span(span.start - start, span.end - start)
        return Marked(self[start:end], inside)


class Writer:
    """Builds a `Marked` from left to right."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._spans: dict[Label, Span] = {}
        self._length = 0

    def write(self, text: str, *labels: Label) -> None:
        """Appends `text` under each label. A `Marked` brings its own spans along."""
        offset = self._length
        if isinstance(text, Marked):
            for label, (start, end) in text.spans.items():
                self._spans[label] = Span(start + offset, end + offset)
        self._parts.append(text)
        self._length += len(text)
        self._spans.update(dict.fromkeys(labels, Span(offset, self._length)))

    @contextmanager
    def span(self, label: Label) -> Iterator[None]:
        """Labels all that is written inside the block."""
        start = self._length
        yield
        self._spans[label] = Span(start, self._length)

    def finish(self) -> Marked:
        return Marked("".join(self._parts), self._spans)
