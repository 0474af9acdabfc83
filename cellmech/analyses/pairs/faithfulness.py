"""Are some heads enough? The clean run, with every other head's output taken from the corrupt run."""

from collections.abc import Sequence
from functools import partial

import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import Regions
from cellmech.analyses.pairs.circuit_units import Unit, Units, WholeHeads
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.arguments import MOST_CONTROLS, count
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.sweeps import Contrast, contrasts
from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.errors import InputError
from cellmech.results.intervals import estimate
from cellmech.results.result import Result
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import EncodedPair, Pair

UNABLATED = (
    "Only attention heads are replaced. The embeddings are the clean prompt's, and every MLP, expert and norm runs "
    "on what reaches it."
)


def keeping(
    analysis: Analysis, units: Units[Unit], pairs: Sequence[Pair], sets: Sequence[Sequence[Unit]]
) -> tuple[xr.DataArray, ...]:
    """Return the faithfulness of each set, as (example, patch), and the examples' weights."""
    distinct = list(dict.fromkeys(tuple(sorted(kept)) for kept in sets))
    replaced = [units.all_but(kept) for kept in distinct]

    def patches(contrast: Contrast) -> list[list[Edit]]:
        return [units.patch(contrast, others) for others in replaced]

    lost, gap = sweeping.patched_effects(analysis, pairs, patches, distinct)
    return 1 - lost[:, [distinct.index(tuple(sorted(kept))) for kept in sets]], gap


def necessity(
    analysis: Analysis, units: Units[Unit], pairs: Sequence[Pair], circuit: Sequence[Unit], top: int | None = None
) -> xr.DataArray:
    """Return the faithfulness that the circuit loses without each of its first `top` members, or each of them all, as
    (example, patch).
    """
    runner, others, tried = analysis.runner, units.all_but(circuit), circuit[:top]

    def measure_one(pair: EncodedPair) -> Measured:
        (contrast,) = contrasts(runner, [pair], "noise")
        edits, tokens = units.patch(contrast, others), contrast.clean.tokens
        (alone,) = runner.run([Run(tokens, edits, contrast.clean, CACHE | {"residual"})])
        without: list[Trace] = runner.run([Run(tokens, edits + units.patch(contrast, [one]), alone) for one in tried])
        margins = runner.margins([contrast.clean, contrast.corrupt, alone, *without], pair.answer, pair.foil)
        return {"lost": (margins[2] - margins[3:]) / (margins[0] - margins[1])}

    records = analysis.map(
        pairs,
        partial(sweeping.encode_aligned, analysis),
        lambda batch: list(map(measure_one, batch)),
        traces=32,
        name="necessity",
        key=circuit if top is None else [circuit, top],
    )
    return records.stack("lost", patch=range(len(tried))).drop_vars("patch")


def with_controls(analysis: Analysis, units: Units[Unit], chosen: Sequence[Unit]) -> dict[str, list[Unit]]:
    """Return the chosen set, and then its matched random sets."""
    if (controls := analysis.settings["controls"]) < 1:
        raise InputError("Faithfulness needs at least one random set as its control.")
    sets = {"chosen": list(chosen)}
    for number in range(count("controls", controls, MOST_CONTROLS)):
        sets[f"random {number + 1}"] = units.matched(chosen, (analysis.settings["seed"], number))
    return sets


def judge(
    analysis: Analysis, units: Units[Unit], pairs: Sequence[Pair], chosen: Sequence[Unit]
) -> dict[str, xr.DataArray]:
    """Estimate the effects of keeping a set and of removing it, beside random sets and the empty one."""
    sets: list[list[Unit]] = list(with_controls(analysis, units, chosen).values())
    kept, gap = keeping(analysis, units, pairs, [[], *sets, *map(units.all_but, sets)])
    alone, removed = kept[:, 1 : 1 + len(sets)], 1 - kept[:, 1 + len(sets) :]
    return (
        estimate("faithfulness", alone[:, 0], gap)
        | estimate("random_faithfulness", alone[:, 1:].mean("patch"), gap)
        | estimate("empty_faithfulness", kept[:, 0], gap)
        | estimate("removal_cost", removed[:, 0], gap)
        | estimate("random_removal_cost", removed[:, 1:].mean("patch"), gap)
        | {"weight": gap}
    )


def curve(
    analysis: Analysis, units: Units[Unit], pairs: Sequence[Pair], order: Sequence[Unit], sizes: Sequence[int]
) -> dict[str, xr.DataArray]:
    """Estimate the faithfulness of the leading part of `order` at each size, and that of its matched random sets."""
    sets: list[dict[str, list[Unit]]] = [with_controls(analysis, units, order[:size]) for size in sizes]
    kept, gap = keeping(analysis, units, pairs, [members for own in sets for members in own.values()])
    by_size = [kept[:, n * len(own) : (n + 1) * len(own)] for n, own in enumerate(sets)]
    chosen = xr.concat([own[:, 0] for own in by_size], "size").assign_coords(size=sizes)
    random = xr.concat([own[:, 1:].mean("patch") for own in by_size], "size").assign_coords(size=sizes)
    return estimate("curve", chosen, gap) | estimate("random_curve", random, gap)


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
    pairs = listed_pairs(pairs)
    settings = {"controls": controls, "seed": seed}
    analysis = sweeping.begin(model, "faithfulness", pairs, "noise", min_gap, memory=memory, **settings)
    Regions.of(analysis, pairs)
    chosen = take_heads(analysis, heads, top, pairs)
    analysis = analysis.with_settings(heads=chosen)
    units = WholeHeads(analysis)
    return analysis.result(
        judge(analysis, units, pairs, chosen), head_sets=with_controls(analysis, units, chosen), unablated=UNABLATED
    )
