"""The steps that find retrieval heads, and set them against the heads that carry the table (CLK E.1)."""

from cellmech.analyses.questions.attention import rank_table_heads
from cellmech.analyses.questions.retrieval import compare_retrieval_heads, rank_retrieval_heads
from cellmech.results.result import Ranking, Result
from cellmech.study.context import Context
from cellmech.study.costs import Load, free
from cellmech.study.question_steps import on_all_questions, question_step
from cellmech.study.settings import Settings
from cellmech.study.step import CLOSER_LOOK, Step


def needle_sizes(settings: Settings) -> tuple[int, int]:
    """Returns how many needles there are, and how many sentences stand around each."""
    if settings.quick:
        return max(16, settings.questions), 25
    return min(200, settings.questions), 100


def _retrieval(context: Context) -> Result:
    needles, sentences = needle_sizes(context.settings)
    return rank_retrieval_heads(context.model, needles, sentences=sentences, seed=context.settings.seed)


def _retrieval_cost(load: Load) -> float:
    needles, sentences = needle_sizes(load.settings)
    return load.asking(needles, 12 * sentences + 60, passes=1, tokens=0)


def _retrieval_overlap(context: Context) -> Result:
    names = {"retrieval": "retrieval-heads", "table heads": "table-heads"}
    found = {label: context.result(name) for label, name in names.items()}
    results = found | {"mover heads": context.optional("mover-heads")}
    rankings = {label: result for label, result in results.items() if isinstance(result, Ranking)}
    return compare_retrieval_heads(rankings.pop("retrieval"), rankings)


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
    question_step(
        "table-heads",
        "Which heads carry the table?",
        on_all_questions(rank_table_heads),
        cost=free,
        turn=230,
        revision=2,
    ),
    question_step(
        "retrieval-overlap",
        "Do retrieval heads read the table?",
        _retrieval_overlap,
        cost=free,
        turn=230,
        needs=("retrieval-heads", "table-heads", "mover-heads"),
    ),
]
