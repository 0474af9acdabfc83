"""The tokens of a table's body with their coordinates: what probes are fitted on."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from cellmech.errors import Excluded
from cellmech.hashing import digest
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Encoder, Tokens

TOKEN_KINDS = ("cell", "delimiter")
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
    """A tokenised lookup, with the shape of its table and its samples for each of `TOKEN_KINDS`."""

    tokens: Tokens
    shape: tuple[int, int]
    samples: dict[str, Samples]

    def __len__(self) -> int:
        return len(self.tokens)


def seeded(*values: object) -> np.random.Generator:
    """Make a random generator whose seed depends only on the values."""
    return np.random.default_rng(int(digest(*values), 16))


def _samples(example: Lookup, tokens: Tokens, kind: str, seed: int) -> Samples:
    """Collect every token of each cell or, for delimiters, the last token of the one that closes each cell."""
    height, width = example.table.shape
    found = []
    for row in range(height):
        for column in range(width):
            own = tokens.positions((kind, row, column))
            if kind == "delimiter":
                own = own[-1:]
            found += [(position, row, column) for position in own]
    if not found:
        raise Excluded(f"no {kind} has a token of its own")
    positions, cells = np.array(found)[:, 0], np.array(found)[:, 1:]
    shuffled = seeded("labels", seed, example.table_id, kind).permutation(cells)
    targets = np.stack([cells, cells / [height - 1, width - 1], shuffled], axis=-1).reshape(len(cells), -1)
    return Samples(positions, positions - tokens.touching("table").start, cells, targets)


def grid_of(encoder: Encoder, example: Lookup, seed: int = 0) -> Grid:
    """Tokenise a lookup, and label the tokens of its table's body with their coordinates."""
    if min(example.table.shape) < 2:
        raise Excluded("the table has a single row")
    tokens = encoder.encode(example.prompt)
    return Grid(tokens, example.table.shape, {kind: _samples(example, tokens, kind, seed) for kind in TOKEN_KINDS})
