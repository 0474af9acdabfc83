"""Does the model need these heads? Ablation against matched random heads (CL 3.2, 6.2 and C.2)."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.lookups.answering import CACHE_SHARE, Asked, answer_all, ask, outcome_measures, scored
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.arguments import MOST_CONTROLS, count
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit, by_layer, fill_heads
from cellmech.engine.trace import Run, Trace
from cellmech.errors import Excluded, InputError, NoExamplesError, check_choice
from cellmech.hashing import digest, fraction
from cellmech.results.heads import matched_random
from cellmech.results.intervals import estimate
from cellmech.results.result import Head, Result
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Tokens, common_length

Fill = Literal["zero", "mean", "resample"]
FILLS: tuple[Fill, ...] = ("zero", "mean", "resample")


def _mean_outputs(analysis: Analysis, reference: Sequence[Lookup]) -> Float[Tensor, "layer head width"]:
    """Return each head's mean output over the tokens that follow the demonstration."""
    total, seen = torch.tensor(0.0, dtype=torch.float64), 0

    def update(batch: list[Tokens]) -> None:
        nonlocal total, seen
        for tokens, trace in zip(batch, analysis.runner.read(batch), strict=True):
            sums = [trace["z", layer][tokens.shared :].float().sum(0).cpu() for layer in analysis.layers]
            total, seen = total + torch.stack(sums).double(), seen + len(tokens) - tokens.shared

    def prepare(example: Lookup) -> Tokens:
        return analysis.encoder.encode(example.prompt)

    return torch.from_numpy(analysis.fit(reference, prepare, update, lambda: {"mean": total / seen}, key=())["mean"])


def _constant(heads: Sequence[Head], means: Tensor | None) -> list[Edit]:
    """Make the edits that set the heads' outputs to their means, or to zero if there are none."""
    if means is None:
        return [fill_heads(layer, own) for layer, own in by_layer(heads).items()]

    def mean(layer: int, start: int, count: int) -> Tensor:
        return means[layer]

    return [fill_heads(layer, own, partial(mean, layer)) for layer, own in by_layer(heads).items()]


def _resampled(heads: Sequence[Head], donor: Trace, shared: int) -> list[Edit]:
    """Make the edits that give the heads the donor's outputs at the same positions.

    Past its end, its own table's tokens are used again.
    """

    def outputs(layer: int, start: int, count: int) -> Tensor:
        at = torch.arange(start, start + count)
        return donor["z", layer][torch.where(at < len(donor), at, shared + (at - shared) % (len(donor) - shared))]

    return [fill_heads(layer, own, partial(outputs, layer), shared) for layer, own in by_layer(heads).items()]


def _donor(analysis: Analysis, example: Lookup, reference: Sequence[Lookup], seed: int) -> Tokens:
    others = [other for other in reference if other.table_id != example.table_id]
    for other in sorted(others, key=lambda other: fraction(seed, example.id, other.id)):
        try:
            return analysis.encoder.encode(other.prompt)
        except Excluded:
            continue
    raise NoExamplesError("Resample ablation needs another table to take outputs from; give more tables.")


def ablate(
    model: Model,
    examples: Sequence[Lookup],
    heads: Heads,
    *,
    top: int | None = None,
    fills: Sequence[Fill] = FILLS,
    controls: int = 3,
    reference: Sequence[Lookup] | None = None,
    seed: int = 0,
) -> Result:
    """Replace the outputs of `heads` at every position and while generating, and classify the answers.

    `accuracy` is by fill and head set: `"chosen"`, then `controls` random sets with as many heads in each
    layer. `lost` is the share of right answers that become wrong. The mean, and the resampled outputs,
    come from `reference`, which is the examples themselves unless given.
    """
    fills = list(dict.fromkeys(fills))
    for fill in fills:
        check_choice("A fill", fill, FILLS)
    if controls < 1 or not fills:
        raise InputError("Ablation needs at least one fill, and at least one random set as its control.")
    controls, examples = count("controls", controls, MOST_CONTROLS), listed_lookups(examples)
    analysis = Analysis(model, "ablation", fills=fills, controls=controls, seed=seed)
    chosen, reference = take_heads(analysis, heads, top, examples), listed_lookups(reference or examples)
    analysis = analysis.with_settings(heads=chosen, reference=digest(reference) if fills != ["zero"] else None)
    sets = {"chosen": chosen}
    sets |= {f"random {n + 1}": matched_random(chosen, analysis.adapter.n_heads, (seed, n)) for n in range(controls)}
    means = _mean_outputs(analysis, reference) if "mean" in fills else None
    constant = {"zero": [_constant(own, None) for own in sets.values()]}
    if means is not None:
        constant["mean"] = [_constant(own, means) for own in sets.values()]

    def runs(asked: Asked, clean: Trace) -> list[Run]:
        own = [Run(clean.tokens, base=clean)]
        for fill in fills:
            if fill == "resample":
                (donor,) = analysis.runner.read([_donor(analysis, asked.example, reference, seed)])
                shared = min(asked.tokens.shared, common_length(clean.tokens, donor.tokens))
                own += [Run(clean.tokens, _resampled(group, donor, shared), clean) for group in sets.values()]
            else:
                own += [Run(clean.tokens, edits, shared=asked.tokens.shared) for edits in constant[fill]]
        return own

    def measure(batch: list[Asked]) -> list[Measured]:
        clean = analysis.runner.read([asked.tokens for asked in batch])
        answers = answer_all(analysis.runner, batch, list(map(runs, batch, clean)))
        return [scored(asked.example, own) for asked, own in zip(batch, answers, strict=True)]

    traces = 2 + len(fills) * len(sets) * CACHE_SHARE
    records = analysis.map(examples, lambda example: ask(analysis.encoder, example), measure, traces)

    def by_condition(name: str) -> xr.DataArray:
        return records.array(
            [row[name][1:].reshape(len(fills), -1) for row in records.rows], fill=fills, head_set=list(sets)
        )

    outcome, before = by_condition("outcome"), records.array([row["outcome"][0] for row in records.rows])
    baseline = {f"baseline_{name}": values for name, values in outcome_measures(before).items()}
    lost = estimate("lost", (outcome != "exact").where(before == "exact"))
    variables = outcome_measures(outcome) | lost | baseline | {"response": by_condition("response")}
    return analysis.result(variables, head_sets=sets)
