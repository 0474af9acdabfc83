"""Do index heads decide where a cell is found? Patching them into a rearranged table (CL Table 1)."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from random import Random

import torch

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.arguments import MOST_CONTROLS, count
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit, by_layer, replace_heads
from cellmech.engine.sweeps import Contrast, baselines, contrasts, sweep
from cellmech.errors import Excluded, InputError, NoExamplesError, check_choice
from cellmech.results.heads import matched_random
from cellmech.results.intervals import estimate
from cellmech.results.result import Head, Result
from cellmech.tables import traits
from cellmech.tables.marked import HEADER
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.grid import LINE_BREAK, line_break_before, tokens_of
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import EncodedPair, Pair
from cellmech.tasks.tokens import Encoder, Tokens

# For each site, the kind of token at which its heads were chosen, and the kind at which they are patched.
SITES = {
    "cell": ("cell", "cell"),
    "delimiter": ("delimiter", "delimiter"),
    "delimiter heads at cell": ("delimiter", "cell"),
    LINE_BREAK: (LINE_BREAK, LINE_BREAK),
}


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
    """Return a cell's tokens, the delimiters on both its sides, or the line break that opens its row."""
    row, column = cell
    if kind == LINE_BREAK:
        return line_break_before(tokens, row)
    own = tokens_of(tokens, kind, row, column)
    if kind == "delimiter" and column > 0:
        return tokens_of(tokens, kind, row, column - 1) + own
    return own


def _prepare(encoder: Encoder, example: Lookup, axis: Axis, kinds: Collection[str], seed: int) -> _Moved:
    kept = 1 if axis == "row" else 0
    others = [c for c in example.table.unambiguous_cells() if c[kept] == example.cell[kept] and c != example.cell]
    Random(f"exchange {seed} {example.id}").shuffle(others)
    # A neighbour shares a delimiter with the target, so the patch would move the foil too and hide the effect. It does
    # so most where the foil comes second, since a cell can see only the delimiter before it.
    others.sort(key=lambda other: (other[1] == example.cell[1] - 1, other[1] == example.cell[1] + 1))
    reason = Excluded(f"there is no other {axis} with a distinct value")
    for other in others:
        moved, foil = exchange(example, other), example.table.rows[other[0]][other[1]]
        try:
            pair = Pair(example.prompt, moved.prompt, f" {example.answers[0]}", f" {foil}").encode(encoder)
        except Excluded as excluded:
            reason = excluded
            continue
        positions = {k: (_around(pair.clean, example.cell, k), _around(pair.corrupt, other, k)) for k in kinds}
        if all(0 < len(before) == len(after) for before, after in positions.values()):
            return _Moved(pair, positions)
        reason = Excluded("the target tokenises differently once it has moved")
    raise reason


def _patch(contrast: Contrast, heads: Sequence[Head], source: list[int], destination: list[int]) -> list[Edit]:
    edits = []
    for layer, own in by_layer(heads).items():
        edits.append(replace_heads(layer, own, destination, contrast.clean["z", layer][source]))
    return edits


def patch_index_heads(
    model: Model,
    examples: Sequence[Lookup],
    axis: Axis,
    *,
    cell_heads: Heads,
    delimiter_heads: Heads,
    line_break_heads: Heads | None = None,
    top: int | None = None,
    controls: int = 3,
    seed: int = 0,
) -> Result:
    """Move the target's row or column, then give the target the index heads' outputs from its old place.

    The right answer does not change, and the foil is the value now at the old place. So if the heads carry
    the index, the margin falls: `loss` is the share of it lost, and `change` the raw change. Eq. 1's
    `effect` is given for the pairs whose `gap` is large enough to divide by, which are few.

    The `token` dimension gives the site: the cell heads at the target's own tokens (`"cell"`), the delimiter heads
    at the delimiters beside it (`"delimiter"`) and at its own tokens, as in CL (`"delimiter heads at cell"`), and
    any `line_break_heads` at the line break that opens its row (`"line break"`).
    """
    check_choice("axis", axis, AXES)
    if controls < 1:
        raise InputError("Patching needs at least one random set as its control.")
    controls, examples = count("controls", controls, MOST_CONTROLS), listed_lookups(examples)
    formats = [example.format for example in examples]
    traits.require("patch_index_heads", formats, "delimiters", "row order")
    given = {"cell": cell_heads, "delimiter": delimiter_heads}
    if line_break_heads is not None:
        if axis == "column":
            raise InputError("Moving a column moves no line break; give line_break_heads only for rows.")
        traits.require("patch_index_heads with line_break_heads", formats, "lines")
        given[LINE_BREAK] = line_break_heads
    sites = [site for site, (chosen_at, _) in SITES.items() if chosen_at in given]
    analysis = Analysis(model, "index-patching", axis=axis, sites=sites, controls=controls, seed=seed)
    chosen = {}
    for kind, heads in given.items():
        chosen[kind] = take_heads(analysis, heads, top, examples)
    analysis = analysis.with_settings(heads=chosen)
    sets = {}
    for site in sites:
        chosen_at, _ = SITES[site]
        own = chosen[chosen_at]
        sets[site] = [own, *(matched_random(own, analysis.adapter.n_heads, (seed, n)) for n in range(controls))]

    def patches(run: Contrast, moved: _Moved) -> list[list[Edit]]:
        edits = []
        for site, head_sets in sets.items():
            _, patched_at = SITES[site]
            edits += [_patch(run, heads, *moved.positions[patched_at]) for heads in head_sets]
        return edits

    def measure(batch: list[_Moved]) -> list[Measured]:
        runs = contrasts(analysis.runner, [moved.pair for moved in batch])
        margins = sweep(analysis.runner, runs, list(map(patches, runs, batch)))
        measured: list[Measured] = []
        for run, patched in zip(runs, margins, strict=True):
            by_site = torch.unflatten(patched, 0, (len(sites), -1))
            measured.append({"ends": baselines(analysis.runner, run), "patched": by_site})
        return measured

    records = analysis.map(examples, lambda e: _prepare(analysis.encoder, e, axis, given, seed), measure, traces=2)
    names = ["chosen", *(f"random {n + 1}" for n in range(controls))]
    original, moved = (records.array([row["ends"][end] for row in records.rows]) for end in range(2))
    change, gap = records.stack("patched", token=sites, head_set=names) - moved, original - moved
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
        head_sets=sets,
    )
