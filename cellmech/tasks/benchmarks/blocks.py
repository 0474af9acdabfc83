"""Merged blocks of cells."""

from collections.abc import Iterable, Sequence
from itertools import product

from cellmech.tables.table import Merge

Cell = tuple[int, int]


def cells_of(block: Merge) -> list[Cell]:
    return list(product(range(block.top, block.bottom + 1), range(block.left, block.right + 1)))


def block_origins(blocks: Iterable[Merge]) -> dict[Cell, Cell]:
    """Maps each merged cell to the top left cell of its block."""
    return {cell: (block.top, block.left) for block in blocks for cell in cells_of(block)}


def uniform_blocks(rows: Sequence[Sequence[str]], candidates: Iterable[Merge]) -> list[Merge]:
    """Keeps the candidates that cover several cells of one text. Of two that overlap, the first is kept."""
    kept = []
    taken: set[Cell] = set()
    for block in candidates:
        cells = cells_of(block)
        if len(cells) > 1 and taken.isdisjoint(cells) and len({rows[r][c] for r, c in cells}) == 1:
            kept.append(block)
            taken.update(cells)
    return sorted(kept)
