"""Which heads matter at any position? Attribution makes a shortlist, and exact patching checks it."""

from collections.abc import Sequence
from random import Random

import numpy as np
import xarray as xr
from scipy.stats import hypergeom, spearmanr

from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import Regions, attribute
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.sweeps import Contrast, Direction
from cellmech.errors import InputError
from cellmech.results.heads import on_head_grid
from cellmech.results.intervals import estimate
from cellmech.results.result import Ranking, by_score, family_size
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import Pair

# A head is patched in every region whose estimate is at least this share of its largest.
FOCUS = 0.25


def most_missed(outside: int, sampled: int, found: int) -> int:
    """Return the 95% upper bound on how many of the heads outside the shortlist are like the `found` in the sample."""
    if not sampled:
        return outside
    possible = np.arange(found, outside - (sampled - found) + 1)
    return int(possible[hypergeom.cdf(found, outside, possible, sampled) > 0.05].max())


def search_heads(
    model: Model,
    pairs: Pair | Sequence[Pair],
    *,
    top: int | None = None,
    shortlist: int | None = None,
    sample: int = 20,
    steps: int = 0,
    direction: Direction = "denoise",
    min_gap: float = MIN_GAP,
    seed: int = 0,
    memory: int | None = None,
) -> Ranking:
    """Measure the exact `effect` at all positions of the `shortlist` heads with the largest estimates of either sign
    (three times `top`, which is 20), and of a random `sample` of the others. Heads not patched are missing.

    `focused_effect` patches a shortlisted head only in its `focus`, the regions where attribution put the
    effect. `correlation` is Spearman's, between estimate and effect on the shortlist, and `size_correlation`
    ignores their signs. `recall` is the share of the exact top heads, by size and among those patched, that
    the estimates' own top held. `missed` counts sampled heads that reach the shortlist's top, and
    `missed_at_most` bounds all such heads, at 95%. The provenance has the `head_sets` that were patched.
    """
    pairs = listed_pairs(pairs)
    analysis = sweeping.begin(model, "head-search", pairs, direction, min_gap, memory=memory, steps=steps, seed=seed)
    analysis.adapter.require_heads()
    count = analysis.adapter.n_layers * analysis.adapter.n_heads
    top = family_size(count) if top is None else top
    shortlist = min(count, 3 * top) if shortlist is None else shortlist
    if not 1 <= top <= shortlist <= count or sample < 0:
        raise InputError(
            f"Need 1 <= top <= shortlist <= {count} heads and sample >= 0; got {top}, {shortlist}, {sample}."
        )
    regions = Regions.of(analysis, pairs)
    estimates = attribute(analysis, pairs, regions, steps)
    used = [pair for pair in pairs if pair.id not in analysis.excluded]
    order = by_score(abs(estimates["estimate"]))
    listed, outside = order[:shortlist], order[shortlist:]
    sampled = Random(f"outside {seed}").sample(sorted(outside), min(sample, len(outside)))
    size = abs(estimates["region_estimate"])
    shortlisted = on_head_grid(xr.DataArray(np.ones(shortlist), dims="patch"), listed, size).notnull()
    focus = (size >= FOCUS * size.max("region")) & shortlisted
    analysis.describe_result(top=top, shortlist=shortlist, sample=sample)

    def patches(contrast: Contrast) -> list[list[Edit]]:
        spans = regions.spans(contrast.pair)
        everywhere = [contrast.everywhere([head]) for head in listed + sampled]
        focused = []
        for head in listed:
            positions = [position for region in np.flatnonzero(focus[head]) for position in spans[region]]
            focused.append(contrast.at(head, positions))
        return everywhere + focused

    judged = sweeping.gaps_judged(analysis)
    effect, gap = sweeping.patched_effects(judged, used, patches, [listed, sampled, focus.to_numpy()])
    checked = len(listed + sampled)
    exact = estimate("effect", on_head_grid(effect[:, :checked], listed + sampled, size), gap)
    focused = estimate("focused_effect", on_head_grid(effect[:, checked:], listed, size), gap)
    own = {head: float(exact["effect"][head]) for head in listed + sampled}
    threshold = sorted(abs(own[head]) for head in listed)[-top]
    missed = sum(abs(own[head]) > threshold for head in sampled)
    both = np.array([[float(estimates["estimate"][head]), own[head]] for head in listed]).T
    numbers = {
        "correlation": spearmanr(*both)[0],
        "size_correlation": spearmanr(*np.abs(both))[0],
        "recall": len(set(order[:top]) & set(by_score(abs(exact["effect"]))[:top])) / top,
        "missed": missed,
        "missed_at_most": most_missed(len(outside), len(sampled), missed),
    }
    scalars = {name: xr.DataArray(number) for name, number in numbers.items()}
    variables = exact | focused | estimates | scalars | {"focus": focus}
    return analysis.ranking(variables, by="effect", head_sets={"shortlist": listed, "sample": sampled})
