"""Fitting shift vectors and choosing where to add them on some wide tables, and steering others with them (CL 5)."""

from statistics import mean

from cellmech.analyses.lookups.shift_vectors import fit_shift_vectors
from cellmech.analyses.lookups.steering import steer
from cellmech.errors import AnalysisFailedError, InconclusiveError
from cellmech.results.result import Result
from cellmech.results.saved_run import STAGE_SOURCES
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.settings import Settings
from cellmech.study.step import CELL_LOCATION, Step
from cellmech.tasks.lookup import Lookup

# A shift of 6 needs 7 value columns beside the key.
COLUMNS = 8
# The quick study adds vectors for shifts of up to 2, and its wrong sums go up to 4.
QUICK_STEERED_COLUMNS = 6
PAPER_FITTING_TABLES, PAPER_TRIALS = 100, 32
FEWEST_QUICK_TABLES = 8
PAPER_ALPHAS = (0.5, 1, 2, 4, 8, 16)


def _wide(context: Context, n: int, columns: int, seed: int) -> list[Lookup]:
    """Generates tables of at least `columns` columns. Where they had to be widened, they get the fewest rows."""
    low, high = (max(columns, bound) for bound in context.settings.columns)
    rows = context.settings.rows
    if high == columns:
        rows = (rows[0], rows[0])
    return context.generate(n=n, rows=rows, columns=(low, high), seed=seed)


def _fitting_tables(settings: Settings) -> int:
    return settings.tables if settings.quick else PAPER_FITTING_TABLES


def _trials(settings: Settings) -> int:
    """Says on how many fitting tables the layers and alpha are chosen: in the quick study, a sixth."""
    return min(max(4, settings.tables // 6), PAPER_TRIALS) if settings.quick else PAPER_TRIALS


def _steered_tables(settings: Settings) -> int:
    tables = settings.swap_pairs or settings.tables
    return max(FEWEST_QUICK_TABLES, tables * 2 // 3) if settings.quick else tables


def _steered_columns(settings: Settings) -> int:
    return QUICK_STEERED_COLUMNS if settings.quick else COLUMNS


def _shift_vectors(context: Context) -> Result:
    settings = context.settings
    tables = _wide(context, _fitting_tables(settings), COLUMNS, settings.seed + 1)
    return fit_shift_vectors(context.model, tables, trials=_trials(settings))


def _has_room(examples: list[Lookup], shift: int) -> bool:
    return any(example.cell[1] + shift in example.table.value_columns for example in examples)


def _stage_two(context: Context) -> range | None:
    """Gives the layers of CL's own setting, if the model has them. Nothing else in steering depends on them."""
    try:
        return context.stages.locating
    except AnalysisFailedError:
        raise
    except InconclusiveError:
        return None


def _steering(context: Context) -> Result:
    settings = context.settings
    examples = _wide(context, _steered_tables(settings), _steered_columns(settings), settings.seed)
    farthest = 2 if settings.quick else 4
    return steer(
        context.model,
        examples,
        context.result("steering-vectors"),
        shifts=[shift for shift in range(-farthest, farthest + 1) if shift and _has_room(examples, shift)],
        alphas=() if settings.quick else PAPER_ALPHAS,
        compositions=1 if settings.quick else None,
        stage_two=_stage_two(context),
        seed=settings.seed,
    )


def _vectors_cost(load: Load) -> float:
    # The search steers an excerpt about 17 times, from about the middle layer on. An excerpt is about 65 tokens.
    return load.lookups(_fitting_tables(load.settings), 0.3) + _trials(load.settings) * 10 * 65 * load.rates.token


def _steering_cost(load: Load) -> float:
    widening = max(1.0, _steered_columns(load.settings) / mean(load.settings.columns))
    passes, answers = (9, 14) if load.settings.quick else (45, 66)
    return load.lookups(_steered_tables(load.settings), widening * passes, answers)


def _steering_note(settings: Settings) -> str:
    tables, columns = _steered_tables(settings), _steered_columns(settings)
    note = f"On {tables} generated tables of {columns} or more columns, to leave room."
    if settings.quick:
        note += " Thinned to shifts of up to 2, one composition of each, and the chosen alpha."
    return note


STEPS = [
    Step(
        "steering-vectors",
        "Shift vectors, and where to add them",
        _shift_vectors,
        reads=["tables"],
        cost=_vectors_cost,
        turn=140,
        paper=CELL_LOCATION,
        revision=2,
    ),
    Step(
        "steering",
        "Steering the column",
        _steering,
        reads=["tables", "swap_pairs", "stage_two"],
        cost=_steering_cost,
        turn=140,
        needs=("steering-vectors", *STAGE_SOURCES),
        paper=CELL_LOCATION,
        note=_steering_note,
        revision=2,
    ),
]
