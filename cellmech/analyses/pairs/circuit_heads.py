"""A circuit of whole heads, each kept or replaced at all positions."""

from collections.abc import Sequence

import xarray as xr

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import Regions, attribute
from cellmech.analyses.pairs.circuit_sizes import Chooser, doubling, influence, spread
from cellmech.analyses.pairs.circuit_units import WholeHeads
from cellmech.analyses.pairs.faithfulness import UNABLATED, curve, judge, necessity, with_controls
from cellmech.results.heads import on_head_grid
from cellmech.results.intervals import estimate
from cellmech.results.result import Head, Ranking, by_score
from cellmech.tasks.pairs import Pair

OPPOSING_CANDIDATES = 10


def _choose(chooser: Chooser[Head], order: list[Head]) -> list[Head]:
    """Take heads in order until they are enough, then drop those that make the least difference."""
    size = chooser.first_enough(order, doubling(len(order)))
    size = chooser.first_enough(order, spread(min(size, size // 2 + 1), size))
    return chooser.pruned(order[:size])


def _test(
    analysis: Analysis, pairs: Sequence[Pair], circuit: list[Head], order: list[Head], estimates: xr.DataArray
) -> dict[str, xr.DataArray]:
    heads = WholeHeads(analysis)
    verdict, lowest = judge(analysis, heads, pairs, circuit), by_score(-estimates)[:OPPOSING_CANDIDATES]
    against, gap = [head for head in lowest if estimates[head] < 0], verdict["weight"]
    effect, _ = sweeping.patched_effects(analysis, pairs, lambda c: [c.everywhere([h]) for h in against], against)
    sizes = sorted({len(circuit), *doubling(len(order))})
    return (
        estimate("necessity", on_head_grid(necessity(analysis, heads, pairs, circuit), circuit, estimates), gap)
        | verdict
        | curve(analysis, heads, pairs, list(dict.fromkeys(circuit + order)), sizes)
        | estimate("opposing_effect", on_head_grid(effect, against, estimates), gap)
    )


def head_circuit(analysis: Analysis, regions: Regions, choosing: Sequence[Pair], testing: Sequence[Pair]) -> Ranking:
    """Choose a circuit of heads on some pairs, and measure it on the others."""
    judged, heads = sweeping.gaps_judged(analysis), WholeHeads(analysis)
    estimates = attribute(judged, choosing, regions, analysis.settings["steps"])
    order = by_score(influence(estimates["estimate_by_example"], estimates["weight"]))
    circuit = _choose(Chooser(judged, heads, choosing, estimates["weight"]), order)
    variables = _test(judged, testing, circuit, order, estimates["estimate"])
    return analysis.ranking(
        variables | {name: values for name, values in estimates.items() if "example" not in values.dims},
        by="necessity",
        circuit=circuit,
        chosen_on=sorted({pair.table_id for pair in choosing}),
        opposing=by_score(-variables["opposing_effect"].where(variables["opposing_effect_high"] < 0)),
        head_sets=with_controls(analysis, heads, circuit),
        unablated=UNABLATED,
    )
