"""The steps that follow attention while the model answers, and mask it (CLK 4)."""

import numpy as np

from cellmech.analyses.questions.attention import measure_attention
from cellmech.analyses.questions.attention_answers import match_attention
from cellmech.analyses.questions.attention_case import follow_attention
from cellmech.analyses.questions.masking import mask_table
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load, free
from cellmech.study.question_steps import asking, on_all_questions, question_step, response_tokens, thinned_note
from cellmech.study.questions import table_questions, thinned, thinned_size
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.questions import pose

# The case that is drawn is the first whose table has at most this many cells, so that it can be read.
CASE_CELLS = 60


def _case(context: Context) -> Result:
    used = set(context.result("attention-dynamics").data["example"].to_numpy())

    def unsuitable(question: Question | Lookup) -> tuple[bool, bool]:
        cells = np.prod(question.table.shape) if question.table else 0
        return bool(cells > CASE_CELLS), pose(question).cell is None

    question = min((one for one in table_questions(context) if one.id in used), key=unsuitable)
    return follow_attention(context.model, question, **asking(context))


def _masking(context: Context) -> Result:
    return mask_table(context.model, thinned(table_questions(context), context.settings), **asking(context))


def _masking_cost(load: Load) -> float:
    return load.asking(
        thinned_size(load.questions, load.settings), load.question, 3.8, response_tokens(load).answer, answers=5
    )


STEPS = [
    question_step(
        "attention-dynamics",
        "Where does attention go?",
        on_all_questions(measure_attention),
        cost=free,
        turn=220,
        revision=2,
    ),
    question_step(
        "attention-case", "One question, layer by layer", _case, cost=free, turn=220, needs=("attention-dynamics",)
    ),
    question_step(
        "attention-answers",
        "Does attention predict the answer?",
        on_all_questions(match_attention),
        cost=free,
        turn=220,
    ),
    question_step(
        "table-masking",
        "Which layers need to see the table?",
        _masking,
        cost=_masking_cost,
        turn=280,
        shares=None,
        note=thinned_note,
    ),
]
