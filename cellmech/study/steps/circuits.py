"""The circuit search as steps of a study, tied to the head families that the papers' analyses rank."""

import warnings
from functools import partial

from cellmech.analyses.pairs.circuit import find_circuit
from cellmech.analyses.pairs.counterfactuals import counterfactuals
from cellmech.analyses.pairs.faithfulness import measure_faithfulness
from cellmech.errors import AnalysisFailedError, CellmechWarning, InconclusiveError, NoExamplesError, NotApplicableError
from cellmech.results.heads import FAMILIES
from cellmech.results.result import Head, Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.settings import Settings
from cellmech.study.step import Step
from cellmech.tasks.axes import Axis

_CELL_INDEX = ("row-index-cell", "column-index-cell")
_CL_FAMILIES = (*(family for family in FAMILIES if family != "retrieval"), *_CELL_INDEX)
_ALL_FAMILIES = (*FAMILIES, *_CELL_INDEX)
# A guess at a circuit's share of the heads, which is known only afterwards: Granite's two have 0.29 and 0.48.
_CIRCUIT_SHARE = 0.4


def families(context: Context, names: tuple[str, ...] = _ALL_FAMILIES, held_out: bool = False) -> dict[str, list[Head]]:
    """Returns the best heads of each family that this model can have.

    Only heads that score above 0 count, since a tie at 0 says nothing of a head. Index heads at cells join those at
    delimiters. With `held_out` the heads come from the choosing tables alone.
    """
    found: dict[str, list[Head]] = {}
    for name in names:
        try:
            ranking = context.chosen(f"{name}-heads") if held_out else context.ranking(f"{name}-heads")
        except NotApplicableError:
            continue
        except (NoExamplesError, InconclusiveError) as reason:
            if held_out or isinstance(reason, AnalysisFailedError):
                raise
            warnings.warn(f"No head is labelled {name}. {reason}", CellmechWarning, stacklevel=2)
            continue
        best = [head for head in ranking.top(context.settings.top) if ranking.data[ranking.ranked_by][head] > 0]
        found.setdefault(name.removesuffix("-cell"), []).extend(best)
    return {name: heads for name, heads in found.items() if heads}


def _circuit(axis: Axis, context: Context) -> Result:
    settings, known = context.settings, families(context)
    pairs = counterfactuals(context.model, context.examples[: settings.swap_pairs], axis, "swap", settings.seed)
    return find_circuit(context.model, pairs, families=known, controls=settings.controls, seed=settings.seed)


def _sufficiency(axis: Axis, context: Context) -> Result:
    settings = context.settings
    heads = sorted({head for own in families(context, _CL_FAMILIES, held_out=True).values() for head in own})
    pairs = counterfactuals(context.model, context.testing[: settings.swap_pairs], axis, "swap", settings.seed)
    return measure_faithfulness(context.model, pairs, heads, controls=settings.controls, seed=settings.seed)


def _sufficiency_cost(axis: Axis, load: Load) -> float:
    return load.sweeps(min(load.tables / 2, load.swaps), 1 + 2 * load.head_sets, axis, "swap")


def _circuit_cost(axis: Axis, load: Load) -> float:
    passes = 33 + 5 * load.head_sets + 0.6 * _CIRCUIT_SHARE * load.layers * load.heads
    return load.sweeps(load.swaps, passes, axis, "swap")


def _note(settings: Settings) -> str:
    if settings.swap_pairs is not None and settings.swap_pairs < settings.tables:
        return f"Two headers are swapped. Thinned to at most {settings.swap_pairs} tables."
    return "Two headers are swapped."


_step = partial(
    Step,
    reads=["tables", "swap_pairs", "top", "controls"],
    turn=300,
    note=_note,
    wanted=lambda settings: not settings.quick,
)


def _sufficiency_step(axis: Axis) -> Step:
    return _step(
        f"{axis}-sufficiency",
        f"Are CL's head families enough to find the {axis}?",
        partial(_sufficiency, axis),
        cost=partial(_sufficiency_cost, axis),
        needs=tuple(f"{family}-heads" for family in _CL_FAMILIES),
    )


def _circuit_step(axis: Axis) -> Step:
    return _step(
        f"{axis}-circuit",
        f"The circuit that finds the {axis}",
        partial(_circuit, axis),
        cost=partial(_circuit_cost, axis),
        needs=tuple(f"{family}-heads" for family in _ALL_FAMILIES),
    )


STEPS = [_sufficiency_step("column"), _sufficiency_step("row"), _circuit_step("column"), _circuit_step("row")]
