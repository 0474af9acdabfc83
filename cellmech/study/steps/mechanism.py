"""How the model finds a column and a row."""

from functools import partial

from cellmech.analyses.lookups.mechanism import find_mechanism
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.step import CELL_LOCATION, Step
from cellmech.tasks.axes import Axis

# The donor and the controls, in passes. Each shares its beginning with the recipient.
_FURTHER_PASSES = {"column": 3.0, "row": 1.4}


def _mechanism(axis: Axis, context: Context) -> Result:
    return find_mechanism(context.model, context.examples, axis, seed=context.settings.seed)


def _cost(axis: Axis, load: Load) -> float:
    # A patch is run from its layer on, which is half of the layers on average.
    patches = load.layers / 2 * (load.tail + 3 / load.lookup)
    return load.lookups(load.tables, load.reread + _FURTHER_PASSES[axis] + patches)


def _step(axis: Axis) -> Step:
    return Step(
        f"{axis}-mechanism",
        f"How does the model find a {axis}?",
        partial(_mechanism, axis),
        reads=["tables"],
        cost=partial(_cost, axis),
        turn=5,
        paper=CELL_LOCATION,
    )


STEPS = [_step("column"), _step("row")]
