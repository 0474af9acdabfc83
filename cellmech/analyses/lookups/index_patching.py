"""Do index heads decide where a cell is found? Patching them into a rearranged table (CL Table 1)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import torch

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit, by_layer, replace_heads
from cellmech.engine.sweeps import Contrast, baselines, contrasts, sweep
from cellmech.errors import Excluded, InputError, NoExamplesError, check_choice
from cellmech.results.heads import matched_random
from cellmech.results.intervals import estimate
from cellmech.results.result import Head, Result
from cellmech.tables.marked import HEADER
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.grid import TOKEN_KINDS
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import EncodedPair, Pair
from cellmech.tasks.tokens import Encoder, Tokens


@dataclass(frozen=True)
class _Moved:
    """This holds, for each kind of token, the target's positions in the original prompt and in the rearranged one."""

    pair: EncodedPair
    positions: dict[str, tuple[list[int], list[int]]]

    def __len__(self) -> int:
        return len(self.pair)


def exchange(example: Lookup, other: tuple[int, int]) -> Lookup:
    """Ask the same question, after the target's whole row or column has changed places with `other`'s."""
    (row, column), table = example.cell, example.table
    rows, columns = {row: other[0], other[0]: row}, {column: other[1], other[1]: column}
    lines = dict(enumerate((table.header, *table.rows), start=HEADER))
    cells = {(r, c): lines[rows.get(r, r)][columns.get(c, c)] for r in lines for c in range(len(table.header))}
    return replace(example.asking(*other), table=table.with_cells(cells))


def _around(tokens: Tokens, cell: tuple[int, int], kind: str) -> list[int]:
    """Find a cell's tokens, or the delimiters on both sides: only the one before can inform the cell."""
    if kind == "cell":
        return tokens.positions(("cell", *cell))
    columns = range(max(cell[1] - 1, 0), cell[1] + 1)
    return [position for column in columns for position in tokens.positions((kind, cell[0], column))[-1:]]


def _prepare(encoder: Encoder, example: Lookup, axis: Axis, seed: int) -> _Moved:
    kept = 1 if axis == "row" else 0
    others = [c for c in example.table.unambiguous_cells() if c[kept] == example.cell[kept] and c != example.cell]
    Random(f"exchange {seed} {example.id}").shuffle(others)
    reason = Excluded(f"there is no other {axis} with a distinct value")
    for other in others:
        moved, foil = exchange(example, other), example.table.rows[other[0]][other[1]]
        try:
            pair = Pair(example.prompt, moved.prompt, f" {example.answers[0]}", f" {foil}").encode(encoder)
        except Excluded as excluded:
            reason = excluded
            continue
        positions = {k: (_around(pair.clean, example.cell, k), _around(pair.corrupt, other, k)) for k in TOKEN_KINDS}
        if all(0 < len(before) == len(after) for before, after in positions.values()):
            return _Moved(pair, positions)
        reason = Excluded("the target tokenises differently once it has moved")
    raise reason


def _patch(contrast: Contrast, heads: Sequence[Head], source: list[int], destination: list[int]) -> list[Edit]:
    return [
        replace_heads(layer, own, destination, contrast.clean["z", layer][source])
        for layer, own in by_layer(heads).items()
    ]


def patch_index_heads(
    model: Model,
    examples: Sequence[Lookup],
    axis: Axis,
    *,
    cell_heads: Heads,
    delimiter_heads: Heads,
    top: int | None = None,
    controls: int = 3,
    seed: int = 0,
) -> Result:
    """Move the target's row or column, then give the target the index heads' outputs from its old place.

    The right answer does not change, and the foil is the value now at the old place. So if the heads carry
    the index, the margin falls: `loss` is the share of it lost, and `change` the raw change. Eq. 1's
    `effect` is given for the pairs whose `gap` is large enough to divide by, which are few.
    """
    check_choice("axis", axis, AXES)
    if controls < 1:
        raise InputError("Patching needs at least one random set as its control.")
    analysis = Analysis(model, "index-patching", axis=axis, controls=controls, seed=seed)
    chosen = [take_heads(analysis, heads, top, examples) for heads in (cell_heads, delimiter_heads)]
    analysis = analysis.with_settings(heads=dict(zip(TOKEN_KINDS, chosen, strict=True)))
    sets = []
    for own in chosen:
        random_sets = [matched_random(own, analysis.adapter.n_heads, (seed, n)) for n in range(controls)]
        sets.append([own, *random_sets])

    def patches_of(run: Contrast, moved: _Moved) -> list[list[Edit]]:
        patches = []
        for kind, own in zip(TOKEN_KINDS, sets, strict=True):
            patches += [_patch(run, heads, *moved.positions[kind]) for heads in own]
        return patches

    def measure(batch: list[_Moved]) -> list[Measured]:
        runs = contrasts(analysis.runner, [moved.pair for moved in batch])
        patches = list(map(patches_of, runs, batch))
        return [
            {"ends": baselines(analysis.runner, run), "patched": torch.unflatten(patched, 0, (len(sets), -1))}
            for run, patched in zip(runs, sweep(analysis.runner, runs, patches), strict=True)
        ]

    records = analysis.map(examples, lambda example: _prepare(analysis.encoder, example, axis, seed), measure, traces=2)
    names = ["chosen", *(f"random {n + 1}" for n in range(controls))]
    original, moved = (records.array([row["ends"][end] for row in records.rows]) for end in range(2))
    change, gap = records.stack("patched", token=TOKEN_KINDS, head_set=names) - moved, original - moved
    if not (moved >= MIN_GAP).any():
        raise NoExamplesError("In no rearranged table does the model prefer the right answer, so none can be lost.")
    margin, usable = moved.where(moved >= MIN_GAP), gap.where(gap >= MIN_GAP)
    return analysis.result(
        estimate("loss", -change / margin, margin)
        | estimate("change", change)
        | estimate("effect", change / usable, usable)
        | estimate("gap", gap)
        | estimate("margin", moved)
        | {"weight": margin, "with_margin": margin.count(), "with_gap": usable.count()},
        head_sets=dict(zip(TOKEN_KINDS, sets, strict=True)),
    )
