"""How the model finds a column and a row: on the study's tables, and as a control on tables of mixed values."""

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


def _on_mixed_values(axis: Axis, context: Context) -> Result:
    return find_mechanism(context.model, context.generate(values="mixed"), axis, seed=context.settings.seed)


def _cost(axis: Axis, load: Load, read: float) -> float:
    # A patch is run from its layer on, which is half of the layers on average.
    patches = load.layers / 2 * (load.tail + 3 / load.lookup)
    return load.lookups(load.tables, read + _FURTHER_PASSES[axis] + patches)


def _step(axis: Axis) -> Step:
    return Step(
        f"{axis}-mechanism",
        f"How does the model find a {axis}?",
        partial(_mechanism, axis),
        reads=["tables"],
        cost=lambda load: _cost(axis, load, load.reread),
        turn=5,
        paper=CELL_LOCATION,
    )


def _control(axis: Axis) -> Step:
    return Step(
        f"mixed-{axis}-mechanism",
        f"How does it find a {axis} among mixed values?",
        partial(_on_mixed_values, axis),
        reads=["tables"],
        cost=lambda load: _cost(axis, load, read=1),
        turn=6,
        paper=CELL_LOCATION,
        wanted=lambda settings: not settings.quick and not settings.files,
    )


STEPS = [_step("column"), _step("row"), _control("column"), _control("row")]
