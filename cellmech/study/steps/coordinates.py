"""The heads that match columns by position, on one asked column and on several (CL 3.3, 6.3 and D.2.3)."""

from statistics import mean

from cellmech.analyses.lookups.coordinates import rank_coordinate_heads
from cellmech.results.families import active_heads
from cellmech.results.heads import compare_rankings
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import free
from cellmech.study.examples import asking_several
from cellmech.study.step import CELL_LOCATION, Step


def _multi_column(context: Context) -> Result:
    heads = active_heads(context.chosen("coordinate-heads"), context.settings.top)
    return rank_coordinate_heads(context.model, asking_several(context.examples, "multi-column"), heads=heads)


def _multi_column_overlap(context: Context) -> Result:
    afresh = context.ranking("multi-column-interaction").among(example.table_id for example in context.testing)
    return compare_rankings(context.chosen("coordinate-heads"), afresh, top=context.settings.top)


STEPS = [
    Step(
        "coordinate-heads",
        "Heads that match columns by position",
        lambda context: rank_coordinate_heads(context.model, context.examples),
        reads=["tables"],
        cost=lambda load: load.lookups(load.tables, load.reread + 0.6),
        turn=20,
        shares="mean keys",
        paper=CELL_LOCATION,
        revision=2,
    ),
    Step(
        "last-token-coordinate-heads",
        "Heads that match columns by position, from the last token",
        lambda context: rank_coordinate_heads(context.model, context.examples, query_at="last"),
        reads=["tables"],
        cost=lambda load: load.lookups(load.tables, load.reread + 0.3 + load.tail * mean(load.settings.columns) / 2),
        turn=20,
        shares="mean keys",
        paper=CELL_LOCATION,
    ),
    Step(
        "multi-column-interaction",
        "Coordinate heads on several columns",
        _multi_column,
        reads=["tables", "top"],
        cost=lambda load: load.lookups(load.tables, 1.8),
        turn=100,
        needs=("coordinate-heads",),
        paper=CELL_LOCATION,
        revision=2,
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
        revision=2,
    ),
]
