"""Fitting shift vectors on some wide tables, and steering with them on others (CL 5)."""

from statistics import mean

from cellmech.analyses.lookups.shift_vectors import fit_shift_vectors
from cellmech.analyses.lookups.steering import steer
from cellmech.results.result import Result
from cellmech.results.saved_run import STAGE_SOURCES
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.settings import Settings
from cellmech.study.step import CELL_LOCATION, Step
from cellmech.tasks.lookup import Lookup

# A shift of 6 needs 7 value columns beside the key.
COLUMNS = 8
PAPER_FITTING_TABLES = 100
QUICK_TABLES = 8


def _wide(context: Context, n: int, seed: int) -> list[Lookup]:
    """Generates tables with room for every shift. Where they had to be widened, they get the fewest rows."""
    low, high = (max(COLUMNS, bound) for bound in context.settings.columns)
    rows = context.settings.rows
    if high == COLUMNS:
        rows = (rows[0], rows[0])
    return context.generate(n=n, rows=rows, columns=(low, high), seed=seed)


def _fitting_tables(settings: Settings) -> int:
    return settings.tables if settings.quick else PAPER_FITTING_TABLES


def _steered_tables(settings: Settings) -> int:
    return QUICK_TABLES if settings.quick else settings.swap_pairs or settings.tables


def _shift_vectors(context: Context) -> Result:
    tables = _wide(context, _fitting_tables(context.settings), context.settings.seed + 1)
    return fit_shift_vectors(context.model, tables, context.stages.locating)


def _has_room(examples: list[Lookup], shift: int) -> bool:
    return any(example.cell[1] + shift in example.table.value_columns for example in examples)


def _steering(context: Context) -> Result:
    settings, vectors = context.settings, context.result("steering-vectors")
    examples = _wide(context, _steered_tables(settings), settings.seed)
    farthest = 2 if settings.quick else 4
    shifts = [shift for shift in range(-farthest, farthest + 1) if shift and _has_room(examples, shift)]
    if settings.quick:
        return steer(context.model, examples, vectors, shifts=shifts, alphas=(1,), compositions=1, seed=settings.seed)
    return steer(context.model, examples, vectors, shifts=shifts, seed=settings.seed)


def _steering_cost(load: Load) -> float:
    widening = max(1.0, COLUMNS / mean(load.settings.columns))
    passes, answers = (6, 14) if load.settings.quick else (25, 60)
    return load.lookups(_steered_tables(load.settings), widening * passes, answers)


def _steering_note(settings: Settings) -> str:
    note = f"On {_steered_tables(settings)} generated tables of {COLUMNS} or more columns, to leave room."
    if settings.quick:
        note += " Thinned to shifts of up to 2, one composition of each, and alphas 1 and 8."
    return note


STEPS = [
    Step(
        "steering-vectors",
        "Shift vectors",
        _shift_vectors,
        reads=["tables", "stage_two"],
        cost=lambda load: load.lookups(_fitting_tables(load.settings), 0.3),
        turn=140,
        needs=STAGE_SOURCES,
        paper=CELL_LOCATION,
    ),
    Step(
        "steering",
        "Steering the column",
        _steering,
        reads=["tables", "swap_pairs"],
        cost=_steering_cost,
        turn=140,
        needs=("steering-vectors",),
        paper=CELL_LOCATION,
        note=_steering_note,
    ),
]
