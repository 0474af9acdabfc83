"""The tokens of a table's body with their coordinates: what probes are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from cellmech.errors import Excluded
from cellmech.hashing import digest
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Encoder, Tokens

TOKEN_KINDS = ("cell", "delimiter")
# A line break opens a row, so it has a row but no column of its own.
LINE_BREAK = "line break"
TARGETS = ("index", "fraction", "shuffled")


@dataclass(frozen=True)
class Samples:
    """The tokens of one kind in a table's body, with the coordinates that a probe should read from each.

    `targets` holds the row and then the column, each in every form that `TARGETS` lists. `offsets` counts tokens
    from the table's start.
    """

    positions: Int[np.ndarray, " sample"]
    offsets: Int[np.ndarray, " sample"]
    cells: Int[np.ndarray, "sample 2"]
    targets: Float[np.ndarray, "sample target"]

    def where(self, kept: np.ndarray) -> "Samples":
        """Keep the samples that `kept` selects."""
        return Samples(self.positions[kept], self.offsets[kept], self.cells[kept], self.targets[kept])


@dataclass(frozen=True)
class Grid:
    """A tokenised lookup, with the shape of its table and its samples for each kind of token."""

    tokens: Tokens
    shape: tuple[int, int]
    samples: dict[str, Samples]

    def __len__(self) -> int:
        return len(self.tokens)


def seeded(*values: object) -> np.random.Generator:
    """Make a random generator whose seed depends only on the values."""
    return np.random.default_rng(int(digest(*values), 16))


def line_break_before(tokens: Tokens, row: int) -> list[int]:
    """Return the position of the token that holds the line break before a row, whatever else it holds."""
    character = tokens.text.rfind("\n", 0, tokens.text.spans["cell", row, 0].start)
    return [position for position, (start, end) in enumerate(tokens.offsets) if start <= character < end][-1:]


def tokens_of(tokens: Tokens, kind: str, row: int, column: int) -> list[int]:
    """Return every token of a cell, the last token of the delimiter that closes it, or the line break that it is
    the first cell after.
    """
    if kind == LINE_BREAK:
        return line_break_before(tokens, row) if column == 0 else []
    own = tokens.positions((kind, row, column))
    return own if kind == "cell" else own[-1:]


def _samples(example: Lookup, tokens: Tokens, kind: str, seed: int) -> Samples:
    """Collect the tokens of one kind from the whole body of the table."""
    height, width = example.table.shape
    found = []
    for row in range(height):
        for column in range(width):
            found += [(position, row, column) for position in tokens_of(tokens, kind, row, column)]
    if not found:
        raise Excluded(f"no {kind} has a token of its own")
    positions, cells = np.array(found)[:, 0], np.array(found)[:, 1:]
    shuffled = seeded("labels", seed, example.table_id, kind).permutation(cells)
    targets = np.stack([cells, cells / [height - 1, width - 1], shuffled], axis=-1).reshape(len(cells), -1)
    return Samples(positions, positions - tokens.touching("table").start, cells, targets)


def grid_of(encoder: Encoder, example: Lookup, seed: int = 0, kinds: Sequence[str] = TOKEN_KINDS) -> Grid:
    """Tokenise a lookup, and label the tokens of its table's body with their coordinates."""
    if min(example.table.shape) < 2:
        raise Excluded("the table has a single row")
    tokens = encoder.encode(example.prompt)
    return Grid(tokens, example.table.shape, {kind: _samples(example, tokens, kind, seed) for kind in kinds})
