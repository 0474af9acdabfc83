"""Whether the model counts delimiters: probes, index heads and their patching, and noise (CL 4, C.4 and C.5)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cellmech.analyses.lookups.index_heads import rank_index_heads
from cellmech.analyses.lookups.index_patching import patch_index_heads
from cellmech.analyses.lookups.noise import inject_noise
from cellmech.analyses.lookups.probes import fit_probes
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


def _index_patching(axis: Axis, context: Context) -> Result:
    settings = context.settings
    cell_heads, delimiter_heads = context.chosen(f"{axis}-index-cell-heads"), context.chosen(f"{axis}-index-heads")
    return patch_index_heads(
        context.model,
        context.testing,
        axis,
        cell_heads=cell_heads,
        delimiter_heads=delimiter_heads,
        top=settings.top,
        controls=settings.controls,
        seed=settings.seed,
    )


def _index_steps(axis: Axis, cost: Callable[[Load], float]) -> list[Step]:
    """Lists an axis's steps. One pass serves all four rankings, so `cost` is that pass's, or else nothing."""
    return [
        Step(
            f"{axis}-index-heads",
            f"Heads that hold the {axis} index at delimiters",
            lambda context: rank_index_heads(context.model, context.examples, axis),
            reads=["tables"],
            cost=cost,
            turn=80,
            shares="index",
            paper=CELL_LOCATION,
        ),
        Step(
            f"{axis}-index-cell-heads",
            f"Heads that hold the {axis} index at cells",
            lambda context: rank_index_heads(context.model, context.examples, axis, at="cell"),
            reads=["tables"],
            cost=free,
            turn=80,
            shares="index",
            paper=CELL_LOCATION,
        ),
        Step(
            f"{axis}-index-patching",
            f"Do the {axis} index heads decide the answer?",
            partial(_index_patching, axis),
            reads=["tables", "top", "controls"],
            cost=lambda load: load.lookups(load.tables / 2, load.reread + 1 + 0.8 * load.head_sets),
            turn=80,
            needs=(f"{axis}-index-heads", f"{axis}-index-cell-heads"),
            paper=CELL_LOCATION,
        ),
    ]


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
    *_index_steps("column", cost=lambda load: load.lookups(load.tables, load.reread + 0.2)),
    *_index_steps("row", cost=free),
]
