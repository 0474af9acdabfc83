"""How the model finds a column and a row."""

from functools import partial

from cellmech.analyses.lookups.mechanism import find_mechanism
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.settings import Settings
from cellmech.study.step import CELL_LOCATION, Step
from cellmech.study.stopping import BUDGET, passes, tables_to_spend
from cellmech.tasks.axes import AXES, Axis

# The donor and the controls, in passes. Each shares its beginning with the recipient.
_DONOR_PASSES = {"column": 3.0, "row": 1.4}
# A guess at the share of tables that get those passes: the others are dropped at a wrong answer.
_USABLE = 0.75


def _look(context: Context, axis: Axis, tables: int) -> Result:
    return find_mechanism(context.model, context.first_examples(tables), axis, seed=context.settings.seed)


def _stops_by_rule(settings: Settings) -> bool:
    return settings.preset == "brief" and not settings.files


def _mechanism(axis: Axis, context: Context) -> Result:
    if not _stops_by_rule(context.settings):
        return find_mechanism(context.model, context.examples, axis, seed=context.settings.seed)
    # Each step takes the same looks, and the second finds their records made.
    return _look(context, axis, tables_to_spend(partial(_look, context), context.settings.tables)[axis])


def _note(settings: Settings) -> str:
    return "The brief study's stopping rule chose the number of tables." if _stops_by_rule(settings) else ""


def _cost_of_tables(axis: Axis, load: Load, tables: float) -> float:
    # A patch is run from its layer on, which is half of the layers on average.
    patches = load.layers / 2 * (load.tail + 3 / load.lookup)
    return load.lookups(tables, load.reread + _USABLE * (_DONOR_PASSES[axis] + patches))


def _cost(axis: Axis, load: Load) -> float:
    if not _stops_by_rule(load.settings):
        return _cost_of_tables(axis, load, load.tables)
    # The first of the two steps does the work of both, and at most spends the whole budget.
    tables = max(load.tables, BUDGET / passes(dict.fromkeys(AXES, 1)))
    return sum(_cost_of_tables(one, load, tables) for one in AXES) if axis == "column" else 0


def _step(axis: Axis) -> Step:
    return Step(
        f"{axis}-mechanism",
        f"How does the model find a {axis}?",
        partial(_mechanism, axis),
        reads=["tables"],
        cost=partial(_cost, axis),
        turn=5,
        shares="mechanism",
        paper=CELL_LOCATION,
        note=_note,
        brief=True,
    )


STEPS = [_step("column"), _step("row")]
