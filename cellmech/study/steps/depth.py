"""The step that finds the layer in which predictions settle (CLK 5)."""

from cellmech.analyses.questions.depth import measure_depth
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.question_steps import asking, maths_note, question_step, response_tokens
from cellmech.study.questions import benchmark_sample, table_questions


def _depth(context: Context) -> Result:
    maths = benchmark_sample(context.settings, maths=True)
    return measure_depth(context.model, table_questions(context), maths, reasoning=bool(maths), **asking(context))


def _depth_cost(load: Load) -> float:
    return load.asking(load.maths, 130, 1, response_tokens(load).reasoning)


STEPS = [
    question_step(
        "effective-depth",
        "When is the prediction settled?",
        _depth,
        cost=_depth_cost,
        turn=240,
        note=maths_note,
        revision=2,
    )
]
