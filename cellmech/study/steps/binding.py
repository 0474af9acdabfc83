"""How the question binds to the headers, and whether the heads that bind them are needed (CL 3.2 and 6.2)."""

from functools import partial

from cellmech.analyses.lookups.ablation import FILLS, Fill, ablate
from cellmech.analyses.lookups.binding import measure_binding, rank_alignment_heads
from cellmech.engine.backends.models import describe
from cellmech.errors import NoExamplesError
from cellmech.results.families import active_heads
from cellmech.results.heads import compare_rankings
from cellmech.results.ranking_files import read_heads
from cellmech.results.result import Ranking, Result
from cellmech.study.context import Context
from cellmech.study.costs import Load, free
from cellmech.study.examples import asking_several
from cellmech.study.settings import Settings
from cellmech.study.step import CELL_LOCATION, Step
from cellmech.tasks.axes import Axis


def _alignment_step(axis: Axis) -> Step:
    return Step(
        f"{axis}-alignment-heads",
        f"Heads that bind the asked {axis}",
        lambda context: rank_alignment_heads(context.model, context.examples, axis),
        reads=["tables"],
        cost=free,
        turn=10,
        shares="binding",
        paper=CELL_LOCATION,
    )


def _fills(axis: Axis, settings: Settings) -> tuple[Fill, ...]:
    return ("zero",) if settings.quick and axis == "column" else FILLS


def _ablation(axis: Axis, context: Context) -> Result:
    settings = context.settings
    return ablate(
        context.model,
        context.testing,
        active_heads(context.chosen(f"{axis}-alignment-heads"), settings.top),
        fills=_fills(axis, settings),
        controls=settings.controls,
        reference=context.choosing,
        seed=settings.seed,
    )


def _ablation_cost(axis: Axis, load: Load) -> float:
    fills = len(_fills(axis, load.settings))
    return load.lookups(load.tables / 2, fills * (load.reread + load.head_sets), 1 + fills * load.head_sets)


def _ablation_step(axis: Axis) -> Step:
    return Step(
        f"{axis}-ablation",
        f"Ablating the {axis} alignment heads",
        partial(_ablation, axis),
        reads=["tables", "top", "controls"],
        cost=partial(_ablation_cost, axis),
        turn=120,
        needs=(f"{axis}-alignment-heads",),
        shares="mean outputs",
        paper=CELL_LOCATION,
        note=lambda settings: "" if _fills(axis, settings) == FILLS else "Thinned to zero ablation.",
        revision=2,
    )


def _given_ablation(context: Context) -> Result:
    """Ablates the user's heads on the next seed's tables, since they may have been chosen on this study's own."""
    settings = context.settings
    if settings.heads is None:
        raise NoExamplesError("No ranking was given; pass one with --heads FILE.")
    examples = context.examples if settings.files else context.generate(seed=settings.seed + 1)
    heads = read_heads(settings.heads, describe(context.model))
    top = settings.top if isinstance(heads, Ranking) and heads.kind != "circuit" else None
    return ablate(context.model, examples, heads, top=top, controls=settings.controls, seed=settings.seed)


def _multi_row_ablation(context: Context) -> Result:
    settings, heads = context.settings, context.chosen("row-alignment-heads")
    return ablate(
        context.model,
        asking_several(context.testing, "multi-row"),
        active_heads(heads, settings.top),
        fills=("zero",),
        controls=settings.controls,
        seed=settings.seed,
    )


def _multi_row_overlap(context: Context) -> Result:
    afresh = rank_alignment_heads(context.model, asking_several(context.testing, "multi-row"), "row")
    return compare_rankings(context.chosen("row-alignment-heads"), afresh, top=context.settings.top)


STEPS = [
    Step(
        "binding",
        "Does the question resemble the right headers?",
        lambda context: measure_binding(context.model, context.examples),
        reads=["tables"],
        cost=lambda load: load.lookups(load.tables, load.reread + 0.1),
        turn=10,
        shares="binding",
        paper=CELL_LOCATION,
    ),
    _alignment_step("row"),
    _alignment_step("column"),
    Step(
        "multi-row-overlap",
        "Are the same heads found on several rows?",
        _multi_row_overlap,
        reads=["tables", "top"],
        cost=lambda load: load.lookups(load.tables / 2, 1.1),
        turn=110,
        needs=("row-alignment-heads",),
        paper=CELL_LOCATION,
        revision=2,
    ),
    Step(
        "multi-row-ablation",
        "Ablating row heads on several rows",
        _multi_row_ablation,
        reads=["tables", "top", "controls"],
        cost=lambda load: load.lookups(load.tables / 2, 1.1 * (1 + load.head_sets), 3 * (1 + load.head_sets)),
        turn=110,
        needs=("row-alignment-heads",),
        paper=CELL_LOCATION,
        revision=2,
    ),
    _ablation_step("column"),
    _ablation_step("row"),
    Step(
        "given-ablation",
        "Ablating the heads of your ranking",
        _given_ablation,
        reads=["tables", "top", "controls", "heads"],
        cost=lambda load: load.lookups(load.tables, 3 + 3 * load.head_sets, 1 + 3 * load.head_sets),
        turn=120,
        paper=CELL_LOCATION,
        wanted=lambda settings: settings.heads is not None,
    ),
]
