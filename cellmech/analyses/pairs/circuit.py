"""Which few heads are enough? A search on some pairs, and its verdict on the others."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import Regions, attribute, path_points
from cellmech.analyses.pairs.faithfulness import UNABLATED, judge, keeping, necessity, with_controls
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.engine.backends.adapter import Model
from cellmech.errors import InputError, NoExamplesError
from cellmech.hashing import fraction
from cellmech.results.heads import on_head_grid
from cellmech.results.intervals import estimate
from cellmech.results.result import Head, Ranking, by_score
from cellmech.tasks.pairs import Pair

FEWEST_TABLES = 4
# Sizes tried in one pass over the pairs.
SIZES_AT_ONCE = 8
OPPOSING_CANDIDATES = 10


def check_keep(keep: float) -> None:
    if not 0 < keep <= 1:
        raise InputError(f"keep is a share, above 0 and at most 1, such as 0.8; got {keep}.")


def halves(pairs: Sequence[Pair], which: str = "") -> tuple[list[Pair], list[Pair]]:
    tables = sorted({pair.table_id for pair in pairs}, key=lambda table: fraction("split", table))
    if len(tables) < FEWEST_TABLES:
        needed = f"{FEWEST_TABLES} on different tables or texts are needed, and dozens are better"
        raise NoExamplesError(f"Too few pairs to hold some out: there are {len(tables)}{which}, but {needed}.")
    first = set(tables[: (len(tables) + 1) // 2])
    return [p for p in pairs if p.table_id in first], [p for p in pairs if p.table_id not in first]


def _doubling(count: int) -> list[int]:
    return sorted({0, count, *(2**power for power in range(count.bit_length()))})


def _spread(low: int, high: int) -> list[int]:
    return np.unique(np.linspace(low, high, SIZES_AT_ONCE).round().astype(int)).tolist()


def _first_enough(analysis: Analysis, pairs: Sequence[Pair], order: Sequence[Head], sizes: Sequence[int]) -> int:
    """Return the first of `sizes` at which the leading heads are enough.

    The last size is known to be enough. Of the others, one is enough if its whole interval is, so that luck on these
    pairs does not make the circuit too small for others.
    """
    if len(sizes) > 1:
        low = estimate("x", *keeping(analysis, pairs, [order[:size] for size in sizes[:-1]]))["x_low"]
        for size, bound in zip(sizes, low.to_numpy(), strict=False):
            if bound >= analysis.settings["keep"] - 1e-4:
                return size
    return sizes[-1]


def _influence(shares: xr.DataArray, gap: xr.DataArray) -> xr.DataArray:
    """Average the size of each pair's effect.

    Ordering by the signed mean would leave out the heads that oppose the answer or vary in sign, and the others can
    then no longer do their work.
    """
    return abs(shares).weighted(gap).mean("example")


def _choose(analysis: Analysis, pairs: Sequence[Pair], order: list[Head], gap: xr.DataArray) -> list[Head]:
    """Take heads in order until they are enough, then drop those that make the least difference."""
    size = _first_enough(analysis, pairs, order, _doubling(len(order)))
    size = _first_enough(analysis, pairs, order, _spread(min(size, size // 2 + 1), size))
    if size < 2:
        return order[:size]
    needed = _influence(necessity(analysis, pairs, order[:size]), gap).to_numpy()
    by_need = [order[index] for index in np.argsort(-needed, kind="stable")]
    coarse = _spread(1, size)
    size = _first_enough(analysis, pairs, by_need, coarse)
    too_few = max(tried for tried in [0, *coarse] if tried < size)
    return by_need[: _first_enough(analysis, pairs, by_need, _spread(too_few + 1, size))]


def _curve(analysis: Analysis, pairs: Sequence[Pair], order: list[Head], size: int) -> dict[str, xr.DataArray]:
    sizes = sorted({size, *_doubling(len(order))})
    sets = [with_controls(analysis, order[:size]) for size in sizes]
    kept, gap = keeping(analysis, pairs, [heads for own in sets for heads in own.values()])
    by_size = [kept[:, n * len(own) : (n + 1) * len(own)] for n, own in enumerate(sets)]
    chosen = xr.concat([own[:, 0] for own in by_size], "size").assign_coords(size=sizes)
    random = xr.concat([own[:, 1:].mean("patch") for own in by_size], "size").assign_coords(size=sizes)
    return estimate("curve", chosen, gap) | estimate("random_curve", random, gap)


def _test(
    analysis: Analysis, pairs: Sequence[Pair], circuit: list[Head], order: list[Head], estimates: xr.DataArray
) -> dict[str, xr.DataArray]:
    verdict, lowest = judge(analysis, pairs, circuit), by_score(-estimates)[:OPPOSING_CANDIDATES]
    against, gap = [head for head in lowest if estimates[head] < 0], verdict["weight"]
    effect, _ = sweeping.patched_effects(analysis, pairs, lambda c: [c.everywhere([h]) for h in against], against)
    return (
        estimate("necessity", on_head_grid(necessity(analysis, pairs, circuit), circuit, estimates), gap)
        | verdict
        | _curve(analysis, pairs, list(dict.fromkeys(circuit + order)), len(circuit))
        | estimate("opposing_effect", on_head_grid(effect, against, estimates), gap)
    )


def find_circuit(
    model: Model,
    pairs: Sequence[Pair],
    keep: float = 0.8,
    *,
    families: Mapping[str, Heads] | None = None,
    steps: int = 5,
    controls: int = 3,
    min_gap: float = MIN_GAP,
    seed: int = 0,
    memory: int | None = None,
) -> Ranking:
    """Find a small set of heads that keeps `keep` of the clean-minus-corrupt logit difference, when every other head
    has its output, at all positions, from the corrupt run. `.top()` gives them all.

    Half of the pairs choose the heads, and the other half measure them: all that `measure_faithfulness` gives,
    the `curve` of faithfulness by size, each head's `necessity`, and the exact `opposing_effect` of the heads
    estimated to work most against the answer. `estimate` and `region_estimate` are integrated gradients on the
    choosing half, as are `summed_estimate` and `total_effect`. The provenance has the `opposing` heads, and
    `.families_of(head)` names the `families` that hold a head.
    """
    check_keep(keep)
    path_points(steps)
    pairs = sweeping.listed(pairs)
    settings = {"keep": keep, "steps": steps, "controls": controls, "seed": seed}
    analysis = sweeping.begin(model, "circuit", pairs, "noise", min_gap, memory=memory, **settings)
    analysis.adapter.require_heads()
    with_controls(analysis, [])
    members = {name: take_heads(analysis, heads, None, ()) for name, heads in (families or {}).items()}
    regions = Regions.of(analysis, pairs)
    halves(pairs)
    usable = analysis.map(
        pairs,
        partial(sweeping.encode_aligned, analysis),
        lambda batch: sweeping.sweep_pairs(analysis, batch, lambda contrast: [[]]),
        traces=2,
        name="gaps",
        key=[min_gap, len(regions.names)],
    ).ids
    choosing, testing = halves([pair for pair in pairs if pair.id in usable], " with a gap of min_gap or more")

    judged = sweeping.gaps_judged(analysis)
    estimates = attribute(judged, choosing, regions, steps)
    order = by_score(_influence(estimates["estimate_by_example"], estimates["weight"]))
    circuit = _choose(judged, choosing, order, estimates["weight"])
    variables = _test(judged, testing, circuit, order, estimates["estimate"])
    return analysis.ranking(
        variables | {name: values for name, values in estimates.items() if "example" not in values.dims},
        by="necessity",
        circuit=circuit,
        chosen_on=sorted({pair.table_id for pair in choosing}),
        opposing=by_score(-variables["opposing_effect"].where(variables["opposing_effect_high"] < 0)),
        families=members,
        head_sets=with_controls(analysis, circuit),
        unablated=UNABLATED,
    )
