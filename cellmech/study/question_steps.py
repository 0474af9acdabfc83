"""What the steps that ask questions share: their arguments, their notes and their defaults."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.questions import FEWEST_THINNED, THINNED_SHARE, limits, table_questions, thins
from cellmech.study.settings import Settings
from cellmech.study.step import CLOSER_LOOK, Step
from cellmech.tasks.questions import Limits


def asking(context: Context) -> dict[str, Any]:
    """Returns the arguments that say how this study asks its questions."""
    return {"format": context.settings.format, "limits": limits(context.settings)}


def on_all_questions(analysis: Callable[..., Result]) -> Callable[[Context], Result]:
    """Makes a step's function that runs an analysis on all of the study's table questions."""
    return lambda context: analysis(context.model, table_questions(context), **asking(context))


def questions_note(settings: Settings) -> str:
    """Says which questions were asked, and how long their answers could be."""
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


def maths_note(settings: Settings) -> str:
    if "gsm8k" in dict(settings.benchmarks):
        return questions_note(settings)
    return f"{questions_note(settings)} GSM8K was not given, so there is no maths to compare with."


def thinned_note(settings: Settings) -> str:
    if not thins(settings):
        return questions_note(settings)
    thinning = f"The quick preset takes a seeded {THINNED_SHARE:.0%} of them, but at least {FEWEST_THINNED}."
    return f"{questions_note(settings)} {thinning}"


def response_tokens(load: Load) -> Limits:
    """Guesses the length of a response in each style, as half of its limit."""
    return Limits(*(limit // 2 for limit in limits(load.settings)))


question_step = partial(
    Step, reads=["questions", "benchmarks"], shares="observations", paper=CLOSER_LOOK, note=questions_note
)
