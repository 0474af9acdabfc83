"""CLK's analyses as steps of a study."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cellmech.analyses.questions.attention import follow_attention, measure_attention, rank_table_heads
from cellmech.analyses.questions.attention_answers import match_attention
from cellmech.analyses.questions.depth import measure_depth
from cellmech.analyses.questions.experts import find_experts, reroute_experts
from cellmech.analyses.questions.input_design import compare_designs, compare_formats, compare_reasoning
from cellmech.analyses.questions.masking import mask_table
from cellmech.analyses.questions.retrieval import compare_retrieval_heads, rank_retrieval_heads
from cellmech.results.experts import most_used
from cellmech.results.result import Ranking, Result
from cellmech.results.statistics import thirds
from cellmech.study.context import Context
from cellmech.study.costs import Load, free
from cellmech.study.questions import (
    FEWEST_THINNED,
    THINNED_SHARE,
    benchmark_sample,
    limits,
    split_questions,
    table_questions,
    thinned,
    thinned_size,
    thins,
)
from cellmech.study.settings import Settings
from cellmech.study.step import CLOSER_LOOK, Step
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.questions import Limits, pose

# The case that is drawn is the first whose table has at most this many cells, so that it can be read.
CASE_CELLS = 60


def _asking(context: Context) -> dict[str, Any]:
    return {"format": context.settings.format, "limits": limits(context.settings)}


def _on_all(analysis: Callable[..., Result]) -> Callable[[Context], Result]:
    return lambda context: analysis(context.model, table_questions(context), **_asking(context))


def needle_sizes(settings: Settings) -> tuple[int, int]:
    """Returns how many needles there are, and how many sentences stand around each."""
    if settings.quick:
        return max(16, settings.questions), 25
    return min(200, settings.questions), 100


def _retrieval(context: Context) -> Result:
    needles, sentences = needle_sizes(context.settings)
    return rank_retrieval_heads(context.model, needles, sentences=sentences, seed=context.settings.seed)


def _retrieval_overlap(context: Context) -> Result:
    names = {"retrieval": "retrieval-heads", "table heads": "table-heads"}
    found = {label: context.result(name) for label, name in names.items()}
    results = found | {"mover heads": context.optional("mover-heads")}
    rankings = {label: result for label, result in results.items() if isinstance(result, Ranking)}
    return compare_retrieval_heads(rankings.pop("retrieval"), rankings)


def _case(context: Context) -> Result:
    used = set(context.result("attention-dynamics").data["example"].to_numpy())

    def unsuitable(question: Question | Lookup) -> tuple[bool, bool]:
        cells = np.prod(question.table.shape) if question.table else 0
        return bool(cells > CASE_CELLS), pose(question).cell is None

    question = min((one for one in table_questions(context) if one.id in used), key=unsuitable)
    return follow_attention(context.model, question, **_asking(context))


def _depth(context: Context) -> Result:
    maths = benchmark_sample(context.settings, maths=True)
    return measure_depth(context.model, table_questions(context), maths, reasoning=bool(maths), **_asking(context))


def _experts(context: Context) -> Result:
    return find_experts(
        context.model, table_questions(context), benchmark_sample(context.settings, True), **_asking(context)
    )


def _formats(context: Context) -> Result:
    settings = context.settings
    questions = thinned(table_questions(context), settings)
    return compare_formats(context.model, questions, seed=settings.seed, limits=limits(settings))


def _designs(context: Context) -> Result:
    settings = context.settings
    return compare_designs(context.model, thinned(table_questions(context), settings), limits=limits(settings))


def _masking(context: Context) -> Result:
    return mask_table(context.model, thinned(table_questions(context), context.settings), **_asking(context))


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
    controls = 2 if settings.quick else 5
    return reroute_experts(context.model, tested, experts, controls=controls, seed=settings.seed, **_asking(context))


def _note(settings: Settings) -> str:
    names = [name for name, _ in settings.benchmarks if name != "gsm8k"]
    if names:
        source = f"On up to {settings.questions} questions from each of {', '.join(names)}."
    elif settings.files:
        count = min(settings.questions, settings.tables)
        source = f"No table benchmark was given, so this ran on {count} excerpts of your tables."
    else:
        source = f"No table benchmark was given, so this ran on {settings.questions} generated tables."
    answer, reasoning = limits(settings)
    return f"{source} Answers may take {answer} tokens, or {reasoning} with reasoning."


def _maths_note(settings: Settings) -> str:
    if "gsm8k" in dict(settings.benchmarks):
        return _note(settings)
    return f"{_note(settings)} GSM8K was not given, so there is no maths to compare with."


def _thinned_note(settings: Settings) -> str:
    if not thins(settings):
        return _note(settings)
    thinning = f"The quick preset takes a seeded {THINNED_SHARE:.0%} of them, but at least {FEWEST_THINNED}."
    return f"{_note(settings)} {thinning}"


def _rerouting_note(settings: Settings) -> str:
    return _thinned_note(settings) + " Only tables on which the experts were not chosen are tested."


def _tokens(load: Load) -> Limits:
    """Guesses the length of a response in each style, as half of its limit."""
    return Limits(*(limit // 2 for limit in limits(load.settings)))


def _retrieval_cost(load: Load) -> float:
    needles, sentences = needle_sizes(load.settings)
    return load.asking(needles, 12 * sentences + 60, passes=1, tokens=0)


def _formats_cost(load: Load) -> float:
    return load.asking(thinned_size(load.questions, load.settings), 2 * load.question, 1.2, _tokens(load).answer)


def _designs_cost(load: Load) -> float:
    """Prices reasoning in HTML, since other steps pay for the other three designs."""
    return load.asking(thinned_size(load.questions, load.settings), load.question, 0.5, _tokens(load).reasoning)


def _rerouting_cost(load: Load) -> float:
    if not load.experts:
        return 0
    count = min(thinned_size(load.questions, load.settings), load.questions / 2)
    passes = 3 if load.settings.quick else 5
    return load.asking(count, load.question, passes, _tokens(load).answer, answers=4)


def _masking_cost(load: Load) -> float:
    return load.asking(thinned_size(load.questions, load.settings), load.question, 3.8, _tokens(load).answer, answers=5)


_step = partial(Step, reads=["questions", "benchmarks"], turn=200, shares="observations", paper=CLOSER_LOOK, note=_note)

STEPS = [
    Step(
        "retrieval-heads",
        "Which heads copy from prose?",
        _retrieval,
        reads=["questions"],
        cost=_retrieval_cost,
        turn=200,
        paper=CLOSER_LOOK,
    ),
    # Its two styles share each table's prefix, and the next seven steps read its direct runs for nothing.
    _step(
        "chain-of-thought",
        "Does reasoning draw attention to the table?",
        _on_all(compare_reasoning),
        cost=lambda load: load.asking(load.questions, load.question, 1.5, sum(_tokens(load))),
    ),
    _step("attention-dynamics", "Where does attention go?", _on_all(measure_attention), cost=free),
    _step("attention-case", "One question, layer by layer", _case, cost=free, needs=("attention-dynamics",)),
    _step("attention-answers", "Does attention predict the answer?", _on_all(match_attention), cost=free),
    _step("table-heads", "Which heads carry the table?", _on_all(rank_table_heads), cost=free),
    _step(
        "retrieval-overlap",
        "Do retrieval heads read the table?",
        _retrieval_overlap,
        cost=free,
        needs=("retrieval-heads", "table-heads", "mover-heads"),
    ),
    _step(
        "effective-depth",
        "When is the prediction settled?",
        _depth,
        cost=lambda load: load.asking(load.maths, 130, 1, _tokens(load).reasoning),
        note=_maths_note,
    ),
    _step("table-experts", "Which experts read tables?", _experts, cost=free, note=_maths_note),
    # It comes before table-formats, so that HTML's two styles share each table's prefix.
    _step("input-designs", "Does reasoning help in each format?", _designs, cost=_designs_cost, note=_thinned_note),
    _step("table-formats", "Markdown against HTML", _formats, cost=_formats_cost, note=_thinned_note),
    _step(
        "expert-rerouting",
        "Are the table experts needed?",
        _rerouting,
        cost=_rerouting_cost,
        needs=("table-experts",),
        note=_rerouting_note,
    ),
    _step(
        "table-masking",
        "Which layers need to see the table?",
        _masking,
        cost=_masking_cost,
        shares=None,
        note=_thinned_note,
    ),
]
