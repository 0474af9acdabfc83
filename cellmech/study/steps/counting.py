"""Whether the model counts delimiters: probes, index heads and their patching, and noise (CL 4, C.4 and C.5)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cellmech.analyses.lookups.index_heads import Place, rank_index_heads
from cellmech.analyses.lookups.index_patching import patch_index_heads
from cellmech.analyses.lookups.noise import inject_noise
from cellmech.analyses.lookups.probes import fit_probes
from cellmech.results.families import active_heads
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load, free
from cellmech.study.step import CELL_LOCATION, Step
from cellmech.tasks.axes import Axis


def _probes(format: str, context: Context) -> Result:
    examples = [replace(example, format=format) for example in context.examples]
    return fit_probes(context.model, examples, seed=context.settings.seed)


def _probes_step(format: str, label: str, turn: int, passes: Callable[[Load], float]) -> Step:
    return Step(
        f"probes-{format}",
        f"Row and column probes: {label}",
        partial(_probes, format),
        reads=["tables"],
        cost=lambda load: load.lookups(load.tables, passes(load)),
        turn=turn,
        paper=CELL_LOCATION,
    )


def _rankings(axis: Axis) -> dict[Place, str]:
    """Names the step that ranks an axis's index heads at each kind of token."""
    steps: dict[Place, str] = {"delimiter": f"{axis}-index-heads", "cell": f"{axis}-index-cell-heads"}
    if axis == "row":
        steps["line break"] = "row-index-line-break-heads"
    return steps


def _index_patching(axis: Axis, context: Context) -> Result:
    settings = context.settings
    heads = {at: active_heads(context.chosen(name), settings.top) for at, name in _rankings(axis).items()}
    return patch_index_heads(
        context.model,
        context.testing,
        axis,
        cell_heads=heads["cell"],
        delimiter_heads=heads["delimiter"],
        line_break_heads=heads.get("line break"),
        controls=settings.controls,
        seed=settings.seed,
    )


def _ranking_step(axis: Axis, at: Place, name: str) -> Step:
    """One pass serves all the rankings, so only the first of them has a cost."""
    first = name == "column-index-heads"
    return Step(
        name,
        f"Heads that hold the {axis} index at {at}s",
        lambda context: rank_index_heads(context.model, context.examples, axis, at=at),
        reads=["tables"],
        cost=(lambda load: load.lookups(load.tables, load.reread + 0.2)) if first else free,
        turn=80,
        shares="index",
        paper=CELL_LOCATION,
    )


def _index_steps(axis: Axis) -> list[Step]:
    rankings = _rankings(axis)
    # The delimiter heads are patched at two sites.
    sites = len(rankings) + 1
    patching = Step(
        f"{axis}-index-patching",
        f"Do the {axis} index heads decide the answer?",
        partial(_index_patching, axis),
        reads=["tables", "top", "controls"],
        cost=lambda load: load.lookups(load.tables / 2, load.reread + 1 + 0.4 * sites * load.head_sets),
        turn=80,
        needs=tuple(rankings.values()),
        paper=CELL_LOCATION,
        revision=2,
    )
    return [*(_ranking_step(axis, at, name) for at, name in rankings.items()), patching]


STEPS = [
    _probes_step("markdown", "Markdown", turn=30, passes=lambda load: load.reread + 0.4),
    Step(
        "noise",
        "Extra delimiters against filler",
        lambda context: inject_noise(context.model, context.examples, seed=context.settings.seed),
        reads=["tables"],
        cost=lambda load: load.lookups(load.tables, load.reread + 2.2, answers=5),
        turn=60,
        paper=CELL_LOCATION,
    ),
    _probes_step("csv", "CSV", turn=70, passes=lambda load: 1.3),
    _probes_step("html", "HTML", turn=70, passes=lambda load: 3),
    *_index_steps("column"),
    *_index_steps("row"),
]
