"""Patterns among the cells that were misread. Each is a test, and rows are its unit. It needs no model."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import poisson_binom

from cellmech.analyses.own_table.answer import Cell
from cellmech.tables.names import fold
from cellmech.tables.table import Table

# The chance of naming any pattern at all, where misreads have none.
FALSE_ALARMS = 0.05
SHUFFLES = 20_000
# The share of two keys' characters that must match: "Anna" and "Anne" just look alike.
ALIKE = 0.75

Grid = Float[np.ndarray, "row column"]


@dataclass(frozen=True)
class Pattern:
    """A pattern holds in `count` of `among` cases. It has a `rest`, as (count, among), or a count `by_chance`."""

    kind: str
    p: float
    count: int
    among: int
    rest: tuple[int, int] | None = None
    by_chance: float | None = None
    columns: tuple[int, ...] = ()


class _Misreads:
    """This has, for the rows that were asked, a 1 at each misread cell, a 0 at each other asked one, and else NaN."""

    def __init__(self, table: Table, asked: Sequence[Cell], sources: Mapping[Cell, Sequence[Cell]]) -> None:
        self.table, self.sources = table, sources
        self.rows = sorted({row for row, _ in asked})
        self.texts = np.array([[fold(text) for text in row] for row in table.rows], dtype=object)
        grid = np.full(table.shape, np.nan)
        for cell in asked:
            grid[cell] = cell in sources
        self.grid: Grid = grid[self.rows]

    @cached_property
    def alike(self) -> dict[int, set[int]]:
        """This gives the other rows whose keys look like each asked row's."""
        keys, alike = list(self.texts[:, self.table.key]), {}
        for row in self.rows:
            close = set(get_close_matches(keys[row], keys, len(keys), ALIKE)) - {keys[row]}
            alike[row] = {other for other, key in enumerate(keys) if key in close}
        return alike

    @cached_property
    def answered_from(self) -> dict[int, set[int]]:
        """This gives the rows that hold most of each row's wrong answers, in the asked columns."""
        votes: dict[int, Counter[int]] = {}
        for (row, column), sources in self.sources.items():
            for other, at in sources:
                if at == column:
                    votes.setdefault(row, Counter())[other] += 1
        return {row: {other for other in own if own[other] == max(own.values())} for row, own in votes.items()}


def _beyond_chance(kind: str, hits: Sequence[bool], chances: Sequence[float], **more: Any) -> Iterator[Pattern]:
    """Test whether independent trials, each with its own chance, hit more often than that."""
    if any(0 < chance < 1 for chance in chances):
        # The count of misses has the same tail, which is then not lost to rounding.
        p = poisson_binom.cdf(len(hits) - sum(hits), 1 - np.array(chances))
        yield Pattern(kind, float(p), sum(hits), len(hits), by_chance=float(sum(chances)), **more)


def _neighbour(misreads: _Misreads, column: int, beside: int) -> Iterator[Pattern]:
    """A wrong answer may be the neighbour's value by being any value of its row, or a common one in that column."""
    hits, chances = [], []
    for (row, at), sources in misreads.sources.items():
        if at == column:
            texts, held = misreads.texts[row], misreads.texts[:, beside]
            others = [texts[other] for other in misreads.table.value_columns if texts[other] != texts[column]]
            of_row = others.count(texts[beside]) / max(2, len(others))
            of_column = sum(other == beside for _, other in sources) / len(held)
            hits.append((row, beside) in sources)
            chances.append(max(of_row, of_column))
    yield from _beyond_chance("neighbouring column", hits, chances, columns=(column, beside))


def _counts(grid: Grid, where: Bool[np.ndarray, "row column"]) -> tuple[int, int]:
    """Count the misread cells, and the asked ones, among some."""
    return int(np.nansum(grid[where])), int(np.isfinite(grid[where]).sum())


def _hard_column(misreads: _Misreads, column: int) -> Iterator[Pattern]:
    """By chance, each row's misreads would fall on any of its cells alike."""
    grid = misreads.grid[np.isfinite(misreads.grid[:, column])]
    others = np.broadcast_to(np.arange(grid.shape[1]) != column, grid.shape)
    hits, chances = (grid[:, column] == 1).tolist(), np.nanmean(grid, axis=1).tolist()
    yield from _beyond_chance("hard column", hits, chances, rest=_counts(grid, others), columns=(column,))


def _wrong_rows(misreads: _Misreads) -> Iterator[Pattern]:
    """A row is one trial, however many of its cells were misread. By chance, it is answered from any other row."""
    count, answered = len(misreads.table.rows), misreads.answered_from
    adjacent = {row: {row - 1, row + 1} & set(range(count)) for row in answered}
    # Keys in order look like the next row's, so neither pattern may count the other's rows.
    suspects: dict[str, tuple[dict[int, set[int]], dict[int, set[int]]]] = {
        "neighbouring row": (adjacent, {row: set() for row in answered}),
        "first row": ({row: {0} - {row} for row in answered}, adjacent),
        "look-alike row": ({row: misreads.alike[row] for row in answered}, adjacent),
    }
    for kind, (suspected, apart) in suspects.items():
        rows = [row for row in answered if not answered[row] <= apart[row]]
        hits = [answered[row] <= suspected[row] - apart[row] for row in rows]
        chances = [len(suspected[row] - apart[row]) / (count - 1 - len(apart[row])) for row in rows]
        yield from _beyond_chance(kind, hits, chances)


@lru_cache(maxsize=1)
def _orders(count: int) -> Int[np.ndarray, "order row"]:
    """List the rows in their own order, and then in each shuffled one."""
    rows = np.arange(count, dtype=np.int16)
    return np.vstack([rows, np.random.default_rng(0).permuted(np.tile(rows, (SHUFFLES, 1)), axis=1)])


def _goes_with(kind: str, grid: Grid, trait: np.ndarray, marked: np.ndarray | None = None) -> Iterator[Pattern]:
    """Test whether misreads go with a trait of cells, by shuffling whole rows of outcomes against it.

    So a hard column or a hard row is no evidence. The counts are of the `marked` cells, or else those with the trait.
    """
    asked = np.isfinite(grid)
    trait = np.broadcast_to(trait, grid.shape)

    def centred(values: Grid) -> Grid:
        means = np.where(asked, values, 0).sum(0) / np.maximum(asked.sum(0), 1)
        return np.where(asked, values - means, 0)

    cause, effect = centred(trait), centred(grid)
    if not (cause.any() and effect.any()):
        return
    # A shuffle sets some cells against ones that were not asked, so each sum is scaled by what it was taken over.
    products, sizes = cause @ effect.T, cause**2 @ asked.T
    rows, orders = np.arange(len(grid)), _orders(len(grid))
    product, size = (sum(pairs[row][orders[:, row]] for row in rows) for pairs in (products, sizes))
    scores = product / np.sqrt(np.maximum(size, 1e-12))
    marked = np.broadcast_to(trait if marked is None else marked, grid.shape) > 0
    yield Pattern(kind, float((scores >= scores[0] - 1e-9).mean()), *_counts(grid, marked), _counts(grid, ~marked))


def _tests(misreads: _Misreads) -> Iterator[Pattern]:
    table, grid = misreads.table, misreads.grid
    for column in np.flatnonzero(np.isfinite(grid).any(0)).tolist():
        for beside in {column - 1, column + 1} & set(table.value_columns):
            yield from _neighbour(misreads, column, beside)
        yield from _hard_column(misreads, column)
    yield from _wrong_rows(misreads)
    place = np.array(misreads.rows)[:, None]
    yield from _goes_with("far down", grid, place, marked=place > np.median(place))
    yield from _goes_with("look-alike keys", grid, np.array([[bool(misreads.alike[row])] for row in misreads.rows]))
    empty = misreads.texts[misreads.rows] == ""
    yield from _goes_with("empty cells", grid, empty)
    yield from _goes_with("after an empty cell", np.where(empty, np.nan, grid), empty.cumsum(1) > 0)


def find_patterns(
    table: Table, asked: Sequence[Cell], sources: Mapping[Cell, Sequence[Cell]]
) -> tuple[list[Pattern], int]:
    """Return the patterns that stand after Bonferroni's correction, the surest first, and the number of tests made.

    `sources` has each misread cell among those `asked`, with the other cells that hold what was answered. A returned
    `p` is already multiplied by the number of tests.
    """
    if not sources:
        return [], 0
    tests = list(_tests(_Misreads(table, asked, sources)))
    corrected = [replace(test, p=test.p * len(tests)) for test in tests]
    found = sorted((test for test in corrected if test.p <= FALSE_ALARMS), key=lambda test: test.p)
    # That a column is read as its neighbour says more than that it is hard.
    explained = {test.columns[0] for test in found if test.kind == "neighbouring column"}
    return [test for test in found if not (test.kind == "hard column" and test.columns[0] in explained)], len(tests)
