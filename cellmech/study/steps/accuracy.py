"""Whether the model can do the task at all."""

from cellmech.analyses.lookups.accuracy import measure_accuracy
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.step import CELL_LOCATION, Step


def _accuracy(context: Context) -> Result:
    if context.settings.files:
        return measure_accuracy(context.model, {"your": context.examples})
    # The study's own kind of values comes first, since the claims' gate reads the first group.
    own = context.settings.values
    other = "mixed" if own == "typed" else "typed"
    return measure_accuracy(context.model, {own: context.examples, other: context.generate(values=other)})


def _cost(load: Load) -> float:
    groups = 1 if load.settings.files else 2
    return load.lookups(groups * load.tables, passes=1, answers=1)


STEPS = [
    # Every verdict rests on it.
    Step(
        "accuracy",
        "Can the model find a cell?",
        _accuracy,
        reads=["tables"],
        cost=_cost,
        turn=0,
        paper=CELL_LOCATION,
        always=True,
    )
]
