"""Which experts read tables, and does the model need them? (CLK 6, and a causal test that it lacks)"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from torch import Tensor

from cellmech.analyses.questions.interventions import answer_under
from cellmech.analyses.questions.observing import begin, observe
from cellmech.analyses.questions.readouts import count_experts
from cellmech.arguments import MOST_CONTROLS, native, whole_number, whole_numbers
from cellmech.arguments import count as checked_count
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit, by_layer
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.routers import BANNED, Experts
from cellmech.engine.trace import Trace
from cellmech.errors import InputError, check_choice
from cellmech.results.experts import drawn_overlap, most_used
from cellmech.results.heads import matched_random
from cellmech.results.intervals import estimate
from cellmech.results.joining import join_tasks
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.results.statistics import drawn_means, entropy, summarise
from cellmech.tables.formats import Format
from cellmech.tasks.listing import listed_questions
from cellmech.tasks.questions import LIMITS, Limits, Questions, pose


def _shares(records: Records, name: str, experts: Experts) -> xr.DataArray:
    counts = records.stack(name, layer=experts.layers, expert=range(experts.routed))
    return counts / counts.sum("expert")


def find_experts(
    model: Model,
    questions: Questions,
    maths: Questions = (),
    *,
    count: int | None = None,
    format: str | Format = "markdown",
    limits: Limits = LIMITS,
) -> Result:
    """Measure each routed expert's `share` of a layer's choices, and their `entropy`: on table tokens, on the
    questions' own words and on the words of `maths` problems. Shared experts are listed apart.

    A layer's `table_expert`s are its `count` most used on table tokens, by default as many as a token is
    sent to. `overlap` counts those that are also the most used on another task. Its ceiling is the overlap
    between two halves of the tables.
    """
    questions, maths = listed_questions(questions), listed_questions(maths or ())
    analysis = begin(model, "table-experts", format=format, limits=limits)
    experts = checked.experts(analysis.adapter)
    count = experts.per_token if count is None else whole_number("count", count)
    analysis.describe_result(count=count)
    if not 1 <= count <= experts.routed:
        raise InputError(f"Cannot take {count} of a layer's {experts.routed} experts.")
    (records,) = observe(analysis, [pose(one, format, limits=limits) for one in questions], reads="routing")
    tasks = {"tables": _shares(records, "table_experts", experts)}
    tasks["questions"] = _shares(records, "wording_experts", experts)
    if maths:
        (problems,) = observe(analysis, [pose(one, limits=limits) for one in maths], reads="routing", tables=False)
        tasks["maths"] = _shares(problems, "wording_experts", experts)
    share = join_tasks(tasks)
    drawn = drawn_means(share)
    chosen = most_used(drawn.sel(task="tables", draw=0, drop=True), count)
    return analysis.result(
        estimate("share", share)
        | summarise("entropy", entropy(drawn, "expert"), share, (0, np.log(experts.routed)))
        | summarise("overlap", drawn_overlap(share, count), share, (0, count), step=1)
        | {"overlap_chance": xr.DataArray(count**2 / experts.routed), "table_expert": chosen},
        shared_experts=experts.shared,
        experts_per_token=experts.per_token,
    )


def avoid(positions: range, banned: Mapping[int, Sequence[int]]) -> list[Edit]:
    """Send the tokens at `positions` to their next best experts, by the model's own routing rule."""

    def apply(experts: Sequence[int], logits: Tensor, start: int) -> Tensor:
        edited = logits.clone()
        edited[max(0, positions.start - start) : max(0, positions.stop - start), list(experts)] = BANNED
        return edited

    return [Edit("router", at, partial(apply, experts), positions.start) for at, experts in banned.items()]


def random_experts(chosen: Mapping[int, Sequence[int]], routed: int, seed: object) -> dict[int, list[int]]:
    """Draw as many other experts in each layer. Where a layer has too few others, some chosen ones fill up."""
    pairs = [(layer, expert) for layer, experts in chosen.items() for expert in experts]
    return by_layer(matched_random(pairs, routed, f"experts {native(seed)}"))


def reroute_experts(
    model: Model,
    questions: Questions,
    experts: Mapping[int, Sequence[int]],
    *,
    controls: int = 3,
    seed: int = 0,
    format: str | Format = "markdown",
    limits: Limits = LIMITS,
) -> Result:
    """Measure the accuracy lost (`drop`) when table tokens may not use `experts`, given by layer, against `controls`
    random sets matched layer by layer. Choose the experts on other tables.

    `displaced` is the share of the unedited choices in those layers that each set takes away. Much-used
    experts displace more than random ones, so read the loss beside it.
    """
    questions = listed_questions(questions)
    analysis = begin(model, "expert-rerouting", seed=seed, format=format, limits=limits)
    known = checked.experts(analysis.adapter)
    chosen = {whole_number("A layer", layer): whole_numbers("An expert", own) for layer, own in experts.items()}
    if not chosen or controls < 1:
        raise InputError("Give the experts of at least one layer, and at least one control.")
    controls = checked_count("controls", controls, MOST_CONTROLS)
    for layer, own in chosen.items():
        check_choice("A layer with experts", layer, known.layers)
        for expert in own:
            check_choice("An expert", expert, range(known.routed))
        if not 1 <= len(own) <= known.routed - known.per_token:
            raise InputError(f"Avoid 1 to {known.routed - known.per_token} experts in a layer; got {len(own)}.")
    sets = {"table experts": chosen}
    sets |= {f"random {n + 1}": random_experts(chosen, known.routed, (seed, n)) for n in range(controls)}
    analysis = analysis.with_settings(experts=[[name, sorted(banned.items())] for name, banned in sets.items()])

    def displaced(trace: Trace, table: range) -> dict[str, Any]:
        counts = dict(zip(known.layers, count_experts(trace, table).cpu().numpy(), strict=True))
        shares = []
        for banned in sets.values():
            shares.append([counts[layer][own].sum() / counts[layer].sum() for layer, own in banned.items()])
        return {"displaced": [0.0, *np.mean(shares, axis=1)]}

    posed = [pose(one, format, limits=limits) for one in questions]
    conditions = {name: partial(avoid, banned=banned) for name, banned in sets.items()}
    records, variables = answer_under(analysis, posed, conditions, displaced)
    names = variables["drop"]["condition"].to_numpy().tolist()
    return analysis.result(variables | estimate("displaced", records.stack("displaced", condition=names)))
