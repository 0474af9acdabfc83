"""How often an audit names a pattern or advises a layout, on simulated answers with and without a planted fault.

    python benchmarks/audit_alarms.py [--sheets 100]

No model runs. Each sheet has 30 rows and 7 value columns, some empty cells, and some keys that look alike.
"""

import argparse
from collections import Counter
from functools import partial
from itertools import product
from random import Random
from string import ascii_lowercase

import numpy as np
import xarray as xr

from cellmech.analyses.own_table.audit_advice import advise
from cellmech.analyses.own_table.audit_patterns import find_patterns
from cellmech.tables.table import Table
from cellmech.tasks.scoring import cells_saying

ROWS, COLUMNS, TWINS, LAYOUTS = 30, range(1, 8), 5, 9


def sheet(random, values=10_000, empty=0.08):
    """Returns a sheet, and each row's twin, whose key differs in one letter."""
    keys = ["".join(random.choices(ascii_lowercase, k=8)) for _ in range(ROWS)]
    paired = random.sample(range(ROWS), 2 * TWINS)
    twins = dict(zip(paired, paired[::-1], strict=True))
    for row in paired[:TWINS]:
        keys[twins[row]] = keys[row][:-1] + "9"
    rows = [[key, *("" if random.random() < empty else str(random.randrange(values)) for _ in COLUMNS)] for key in keys]
    return Table(["key", *(f"c{column}" for column in COLUMNS)], rows), twins


def any_cell(random, row, column):
    return random.randrange(ROWS), random.choice(COLUMNS)


def same_row(random, row, column):
    return row, random.choice(COLUMNS)


def same_column(random, row, column):
    return random.randrange(ROWS), column


def noise(random, table, twins, source=any_cell, rate=0.2):
    """Each of these says, for each cell that goes wrong, the cell that is answered."""
    return {cell: source(random, *cell) for cell in product(range(ROWS), COLUMNS) if random.random() < rate}


def whole_rows(random, table, twins):
    swapped = {row: random.randrange(ROWS) for row in range(ROWS) if random.random() < 0.3}
    return {(row, column): (other, column) for row, other in swapped.items() for column in COLUMNS}


def planted(kind, random, table, twins):
    """Misreads 70% of the cells that a fault concerns, and 5% of all cells at random."""
    wrong = noise(random, table, twins, rate=0.05)
    for row, column in product(range(ROWS), COLUMNS):
        texts, anywhere = table.rows[row], any_cell(random, row, column)
        concerned, source = {
            "neighbouring column": (column == 3, (row, 4)),
            "hard column": (column == 3, anywhere),
            "neighbouring row": (row % 3 == 1, (row - 1, column)),
            "first row": (row % 3 == 2, (0, column)),
            "look-alike row": (row in twins, (twins.get(row), column)),
            "look-alike keys": (row in twins, anywhere),
            "far down": (row >= 20, anywhere),
            "empty cells": (not texts[column], anywhere),
            "after an empty cell": (texts[column] and "" in texts[:column], anywhere),
        }[kind]
        if concerned and random.random() < 0.7:
            wrong[row, column] = source
    return wrong


KINDS = (
    *("neighbouring column", "hard column", "neighbouring row", "first row", "look-alike row"),
    *("look-alike keys", "far down", "empty cells", "after an empty cell"),
)
NOISES = {
    "any cell is answered": (noise, {}),
    "any cell of the row": (partial(noise, source=same_row), {}),
    "any cell of the column": (partial(noise, source=same_column), {}),
    "whole rows are read as others": (whole_rows, {}),
    "only three different values": (noise, {"values": 3}),
    "40% of cells are empty": (noise, {"empty": 0.4}),
}


def named(fault, seed, **shape):
    """Returns the kinds of pattern that are named on one simulated sheet."""
    random = Random(seed)
    table, twins = sheet(random, **shape)
    sources = {}
    for (row, column), (other, at) in sorted(fault(random, table, twins).items()):
        if (said := table.rows[other][at]) != table.rows[row][column]:
            sources[row, column] = cells_saying(table, said, (row, column))
    return {pattern.kind for pattern in find_patterns(table, list(product(range(ROWS), COLUMNS)), sources)[0]}


def advised(gain, seed):
    """Advises on layouts that are all right 60% of the time, but for the last. Rows are easy or hard in each."""
    random, means = np.random.default_rng(seed), np.array([0.6] * (LAYOUTS - 1) + [0.6 + gain])
    rates = random.beta(4 * means, 4 * (1 - means), (ROWS, LAYOUTS)).repeat(len(COLUMNS), axis=0)
    names, rows = [str(layout) for layout in range(LAYOUTS)], np.arange(ROWS).repeat(len(COLUMNS))
    right = xr.DataArray(random.random(rates.shape) < rates, {"example": range(len(rows)), "layout": names})
    right = right.astype(float).assign_coords(table=("example", rows))
    return advise(right, right["table"] % 2 == 0, "0", dict.fromkeys(names, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sheets", type=int, default=100)
    seeds = range(parser.parse_args().sheets)
    print("| Misreads with no pattern | Sheets on which one is named |\n|---|---|")
    for name, (fault, shape) in NOISES.items():
        print(f"| {name} | {np.mean([bool(named(fault, seed, **shape)) for seed in seeds]):.0%} |", flush=True)
    print("\n| Planted fault | Named | Others named |\n|---|---|---|")
    for kind in KINDS:
        counts = Counter(found for seed in seeds for found in named(partial(planted, kind), seed))
        found = counts.pop(kind, 0) / len(seeds)
        others = ", ".join(f"{other} {count / len(seeds):.0%}" for other, count in counts.most_common())
        print(f"| {kind} | {found:.0%} | {others} |", flush=True)
    print("\n| One layout's true gain | A layout is advised | The interval covers the truth |\n|---|---|---|")
    for gain in (0, 0.15, 0.3):
        all_advice = [advised(gain, seed) for seed in seeds]
        helps = np.mean([advice["status"] == "helps" for advice in all_advice])
        tested = [advice for advice in all_advice if "layout" in advice]
        truths = [gain if advice["layout"] == str(LAYOUTS - 1) else 0 for advice in tested]
        covers = np.mean([a["gain_low"] <= truth <= a["gain_high"] for a, truth in zip(tested, truths, strict=True)])
        print(f"| {100 * gain:.0f} points | {helps:.0%} | {covers:.0%} |", flush=True)


if __name__ == "__main__":
    main()
