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
    """`targets` is (row, column) by `TARGETS`, flattened. `offsets` count tokens from the table's start."""

    positions: Int[np.ndarray, " sample"]
    offsets: Int[np.ndarray, " sample"]
    cells: Int[np.ndarray, "sample 2"]
    targets: Float[np.ndarray, "sample target"]

    def where(self, kept: np.ndarray) -> "Samples":
        return Samples(self.positions[kept], self.offsets[kept], self.cells[kept], self.targets[kept])


@dataclass(frozen=True)
class Grid:
    tokens: Tokens
    shape: tuple[int, int]
    samples: dict[str, Samples]

    def __len__(self) -> int:
        return len(self.tokens)


def seeded(*values: object) -> np.random.Generator:
    return np.random.default_rng(int(digest(*values), 16))


def _samples(example: Lookup, tokens: Tokens, kind: str, seed: int) -> Samples:
    """Every token of a cell, or the last token of the delimiter that closes it."""
    height, width = example.table.shape
    found = [
        (position, row, column)
        for row in range(height)
        for column in range(width)
        for position in tokens.positions((kind, row, column))[-1 if kind == "delimiter" else 0 :]
    ]
    if not found:
        raise Excluded(f"no {kind} has a token of its own")
    positions, cells = np.array(found)[:, 0], np.array(found)[:, 1:]
    shuffled = seeded("labels", seed, example.table_id, kind).permutation(cells)
    targets = np.stack([cells, cells / [height - 1, width - 1], shuffled], axis=-1).reshape(len(cells), -1)
    return Samples(positions, positions - tokens.touching("table").start, cells, targets)


def grid_of(encoder: Encoder, example: Lookup, seed: int = 0) -> Grid:
    if min(example.table.shape) < 2:
        raise Excluded("the table has a single row")
    tokens = encoder.encode(example.prompt)
    return Grid(tokens, example.table.shape, {kind: _samples(example, tokens, kind, seed) for kind in TOKEN_KINDS})
