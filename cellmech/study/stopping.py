"""How many tables the brief study spends on each axis of the mechanism test, by a rule that is fixed beforehand.

Both axes begin with the study's tables. An axis stops once its verdict is beyond doubt, and the others get more tables
for as long as the budget lasts. The level for stopping early is strict, so that the last look's 95% still holds.
"""

from collections.abc import Callable, Mapping

from cellmech.errors import NoExamplesError
from cellmech.results.mechanism import is_beyond_doubt
from cellmech.results.result import Result
from cellmech.tasks.axes import AXES, Axis

# In passes over one table. The lookup's own pass is shared by both axes and by the accuracy. The accuracy with the
# other kind of values takes 24 passes more.
BUDGET = 192
FURTHER_PASSES: dict[Axis, int] = {"column": 3, "row": 2}
TABLES_A_LOOK = 8


def passes(tables: Mapping[Axis, int]) -> int:
    return max(tables.values()) + sum(FURTHER_PASSES[axis] * count for axis, count in tables.items())


def _needs_more(look: Callable[[Axis, int], Result], axis: Axis, tables: int) -> bool:
    try:
        return not is_beyond_doubt(look(axis, tables))
    except NoExamplesError:
        return False


def tables_to_spend(look: Callable[[Axis, int], Result], first: int) -> dict[Axis, int]:
    """Gives each axis its number of tables. `look` runs the test of an axis on that many."""
    tables, undecided = dict.fromkeys(AXES, first), list(AXES)
    while undecided:
        undecided = [axis for axis in undecided if _needs_more(look, axis, tables[axis])]
        grown = tables | {axis: tables[axis] + TABLES_A_LOOK for axis in undecided}
        if passes(grown) > BUDGET:
            break
        tables = grown
    return tables
