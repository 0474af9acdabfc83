"""The steps that compare table formats, and reasoning with direct answers (CLK 7)."""

from cellmech.analyses.questions.input_design import compare_designs, compare_formats, compare_reasoning
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.question_steps import on_all_questions, question_step, response_tokens, thinned_note
from cellmech.study.questions import limits, table_questions, thinned, thinned_size


def _reasoning_cost(load: Load) -> float:
    return load.asking(load.questions, load.question, 1.5, sum(response_tokens(load)))


def _designs(context: Context) -> Result:
    settings = context.settings
    return compare_designs(context.model, thinned(table_questions(context), settings), limits=limits(settings))


def _designs_cost(load: Load) -> float:
    """Prices reasoning in HTML, since other steps pay for the other three designs."""
    return load.asking(thinned_size(load.questions, load.settings), load.question, 0.5, response_tokens(load).reasoning)


def _formats(context: Context) -> Result:
    settings = context.settings
    questions = thinned(table_questions(context), settings)
    return compare_formats(context.model, questions, seed=settings.seed, limits=limits(settings))


def _formats_cost(load: Load) -> float:
    return load.asking(
        thinned_size(load.questions, load.settings), 2 * load.question, 1.2, response_tokens(load).answer
    )


STEPS = [
    # Its two styles share each table's prefix, and the steps that only watch then read its direct runs for nothing.
    question_step(
        "chain-of-thought",
        "Does reasoning draw attention to the table?",
        on_all_questions(compare_reasoning),
        cost=_reasoning_cost,
        turn=210,
    ),
    # It comes before table-formats, so that HTML's two styles share each table's prefix too.
    question_step(
        "input-designs",
        "Does reasoning help in each format?",
        _designs,
        cost=_designs_cost,
        turn=260,
        note=thinned_note,
    ),
    question_step("table-formats", "Markdown against HTML", _formats, cost=_formats_cost, turn=260, note=thinned_note),
]
