"""The heads that match columns by position, on one asked column and on several (CL 3.3 and 6.3)."""

from cellmech.analyses.lookups.coordinates import rank_coordinate_heads
from cellmech.results.heads import compare_rankings
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import free
from cellmech.study.examples import asking_several
from cellmech.study.step import CELL_LOCATION, Step


def _multi_column(context: Context) -> Result:
    examples, heads = asking_several(context.examples, "multi-column"), context.chosen("coordinate-heads")
    return rank_coordinate_heads(context.model, examples, heads=heads, top=context.settings.top)


def _multi_column_overlap(context: Context) -> Result:
    afresh = context.ranking("multi-column-interaction").among(example.table_id for example in context.testing)
    return compare_rankings(context.chosen("coordinate-heads"), afresh, top=context.settings.top)


STEPS = [
    Step(
        "coordinate-heads",
        "Heads that match columns by position",
        lambda context: rank_coordinate_heads(context.model, context.examples),
        reads=["tables"],
        cost=lambda load: load.lookups(load.tables, load.reread + 0.5),
        turn=20,
        paper=CELL_LOCATION,
    ),
    Step(
        "multi-column-interaction",
        "Coordinate heads on several columns",
        _multi_column,
        reads=["tables", "top"],
        cost=lambda load: load.lookups(load.tables, 1.6),
        turn=100,
        needs=("coordinate-heads",),
        paper=CELL_LOCATION,
    ),
    Step(
        "multi-column-overlap",
        "Are the same heads found on several columns?",
        _multi_column_overlap,
        reads=["tables", "top"],
        cost=free,
        turn=100,
        needs=("coordinate-heads", "multi-column-interaction"),
        paper=CELL_LOCATION,
    ),
]
