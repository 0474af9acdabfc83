"""The steps that find the experts that read tables, and keep tables from them (CLK 6)."""

import numpy as np

from cellmech.analyses.questions.experts import find_experts, reroute_experts
from cellmech.results.experts import most_used
from cellmech.results.result import Result
from cellmech.results.statistics import thirds
from cellmech.study.context import Context
from cellmech.study.costs import Load, free
from cellmech.study.question_steps import asking, maths_note, question_step, response_tokens, thinned_note
from cellmech.study.questions import benchmark_sample, split_questions, table_questions, thinned, thinned_size
from cellmech.study.settings import Settings


def _experts(context: Context) -> Result:
    return find_experts(
        context.model, table_questions(context), benchmark_sample(context.settings, True), **asking(context)
    )


def _random_sets(settings: Settings) -> int:
    return 2 if settings.quick else 5


def _rerouting(context: Context) -> Result:
    """Chooses the middle layers' table experts on some tables, and keeps the others' tokens from them."""
    settings, found, questions = context.settings, context.result("table-experts"), table_questions(context)
    choosing, testing = split_questions(questions, context.split_rule)
    share = found.data["share_by_example"].sel(task="tables", layer=thirds(found.data["layer"])[1])
    share = share.isel(example=share["table"].isin([one.table_id for one in choosing]))
    used = most_used(share.mean("example"), found.settings["count"])
    experts = {int(row["layer"]): np.flatnonzero(row).tolist() for row in used}
    held_out = {one.question.id for one in testing}
    tested = thinned([one for one in questions if one.id in held_out], settings, of=len(questions))
    controls = _random_sets(settings)
    return reroute_experts(context.model, tested, experts, controls=controls, seed=settings.seed, **asking(context))


def _rerouting_cost(load: Load) -> float:
    if not load.experts:
        return 0
    count = min(thinned_size(load.questions, load.settings), load.questions / 2)
    sets = 1 + _random_sets(load.settings)
    # Each set runs the prompt again from the middle third of the layers on.
    passes = 1 + sets * 2 / 3
    return load.asking(count, load.question, passes, response_tokens(load).answer, answers=1 + sets)


def _rerouting_note(settings: Settings) -> str:
    return thinned_note(settings) + " Only tables on which the experts were not chosen are tested."


STEPS = [
    question_step("table-experts", "Which experts read tables?", _experts, cost=free, turn=250, note=maths_note),
    question_step(
        "expert-rerouting",
        "Are the table experts needed?",
        _rerouting,
        cost=_rerouting_cost,
        turn=270,
        needs=("table-experts",),
        note=_rerouting_note,
    ),
]
