"""Are some heads enough? The clean run, with every other head's output taken from the corrupt run."""

from collections.abc import Collection, Sequence
from functools import partial

import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import Regions
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.arguments import MOST_CONTROLS, count
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.sweeps import Contrast, contrasts
from cellmech.engine.trace import CACHE, Run
from cellmech.errors import InputError
from cellmech.results.heads import matched_random
from cellmech.results.intervals import estimate
from cellmech.results.result import Head, Result
from cellmech.tasks.pairs import EncodedPair, Pair

UNABLATED = (
    "Only attention heads are replaced. The embeddings are the clean prompt's, and every MLP, expert and norm runs "
    "on what reaches it."
)


def all_but(analysis: Analysis, heads: Collection[Head]) -> list[Head]:
    kept = set(heads)
    return [Head(a, b) for a in analysis.layers for b in analysis.head_axes["head"] if (a, b) not in kept]


def keeping(analysis: Analysis, pairs: Sequence[Pair], sets: Sequence[Sequence[Head]]) -> tuple[xr.DataArray, ...]:
    """Return the faithfulness of each set of heads, as (example, patch), and the examples' weights."""
    distinct = list(dict.fromkeys(tuple(sorted(heads)) for heads in sets))
    replaced = [all_but(analysis, heads) for heads in distinct]

    def patches(contrast: Contrast) -> list[list[Edit]]:
        return [contrast.everywhere(heads) for heads in replaced]

    lost, gap = sweeping.patched_effects(analysis, pairs, patches, distinct)
    return 1 - lost[:, [distinct.index(tuple(sorted(heads))) for heads in sets]], gap


def necessity(analysis: Analysis, pairs: Sequence[Pair], circuit: Sequence[Head]) -> xr.DataArray:
    """Return the faithfulness that the circuit loses without each of its heads, as (example, patch)."""
    runner, others = analysis.runner, all_but(analysis, circuit)

    def measure_one(pair: EncodedPair) -> Measured:
        (contrast,) = contrasts(runner, [pair], "noise")
        edits, tokens = contrast.everywhere(others), contrast.clean.tokens
        (alone,) = runner.run([Run(tokens, edits, contrast.clean, CACHE | {"residual"})])
        without = runner.run([Run(tokens, edits + contrast.everywhere([head]), alone) for head in circuit])
        margins = runner.margins([contrast.clean, contrast.corrupt, alone, *without], pair.answer, pair.foil)
        return {"lost": (margins[2] - margins[3:]) / (margins[0] - margins[1])}

    records = analysis.map(
        pairs,
        partial(sweeping.encode_aligned, analysis),
        lambda batch: list(map(measure_one, batch)),
        traces=32,
        name="necessity",
        key=circuit,
    )
    return records.stack("lost", patch=range(len(circuit))).drop_vars("patch")


def with_controls(analysis: Analysis, heads: Sequence[Head]) -> dict[str, list[Head]]:
    """Return the heads, and then random sets with as many in each layer."""
    if (controls := analysis.settings["controls"]) < 1:
        raise InputError("Faithfulness needs at least one random set as its control.")
    seed, n_heads = analysis.settings["seed"], analysis.adapter.n_heads
    sets = {"chosen": list(heads)}
    for number in range(count("controls", controls, MOST_CONTROLS)):
        sets[f"random {number + 1}"] = matched_random(heads, n_heads, (seed, number))
    return sets


def judge(analysis: Analysis, pairs: Sequence[Pair], heads: Sequence[Head]) -> dict[str, xr.DataArray]:
    """Estimate the effects of keeping the heads and of removing them, beside random sets and no heads at all."""
    sets = list(with_controls(analysis, heads).values())
    kept, gap = keeping(analysis, pairs, [[], *sets, *(all_but(analysis, own) for own in sets)])
    alone, removed = kept[:, 1 : 1 + len(sets)], 1 - kept[:, 1 + len(sets) :]
    return (
        estimate("faithfulness", alone[:, 0], gap)
        | estimate("random_faithfulness", alone[:, 1:].mean("patch"), gap)
        | estimate("empty_faithfulness", kept[:, 0], gap)
        | estimate("removal_cost", removed[:, 0], gap)
        | estimate("random_removal_cost", removed[:, 1:].mean("patch"), gap)
        | {"weight": gap}
    )


def measure_faithfulness(
    model: Model,
    pairs: Pair | Sequence[Pair],
    heads: Heads,
    *,
    top: int | None = None,
    controls: int = 3,
    min_gap: float = MIN_GAP,
    seed: int = 0,
    memory: int | None = None,
) -> Result:
    """Measure whether some heads are enough.

    `faithfulness` is the share of the clean-minus-corrupt logit difference that is kept when every head but these has
    its output, at all positions, from the corrupt run. `empty_faithfulness` is the true zero, since embeddings and
    MLPs are left alone. `removal_cost` is the share lost when just these heads are replaced.
    """
    pairs = sweeping.listed(pairs)
    settings = {"controls": controls, "seed": seed}
    analysis = sweeping.begin(model, "faithfulness", pairs, "noise", min_gap, memory=memory, **settings)
    Regions.of(analysis, pairs)
    chosen = take_heads(analysis, heads, top, pairs)
    analysis = analysis.with_settings(heads=chosen)
    return analysis.result(
        judge(analysis, pairs, chosen), head_sets=with_controls(analysis, chosen), unablated=UNABLATED
    )
