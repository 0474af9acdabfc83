"""The circuit search as steps of a study, tied to the head families that the papers' analyses rank."""

import warnings
from functools import partial

from cellmech.analyses.pairs.circuit import find_circuit
from cellmech.analyses.pairs.counterfactuals import counterfactuals
from cellmech.analyses.pairs.faithfulness import measure_faithfulness
from cellmech.errors import AnalysisFailedError, CellmechWarning, InconclusiveError, NoExamplesError, NotApplicableError
from cellmech.results.heads import FAMILIES
from cellmech.results.result import Head, Result
from cellmech.study.settings import Settings
from cellmech.study.step import Context, Step
from cellmech.tasks.axes import AXES, Axis

_CELL_INDEX = ("row-index-cell", "column-index-cell")
_CL_FAMILIES = (*(family for family in FAMILIES if family != "retrieval"), *_CELL_INDEX)
_ALL_FAMILIES = (*FAMILIES, *_CELL_INDEX)


def families(context: Context, names: tuple[str, ...] = _ALL_FAMILIES, held_out: bool = False) -> dict[str, list[Head]]:
    """The best heads of each family that this model can have, if they score above 0: a tie at 0 says nothing of
    a head. Index heads at cells join those at delimiters. With `held_out` they come from the choosing tables alone.
    """
    found: dict[str, list[Head]] = {}
    for name in names:
        try:
            ranking = (context.chosen if held_out else context.results.ranking)(f"{name}-heads")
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


def _note(settings: Settings) -> str:
    thinned = settings.swap_pairs is not None and settings.swap_pairs < settings.tables
    return "Two headers are swapped." + f" Thinned to at most {settings.swap_pairs} tables." * thinned


STEPS = [
    Step(
        f"{axis}-{name}",
        title.format(axis),
        partial(run, axis),
        tuple(f"{family}-heads" for family in needs),
        _note,
        wanted=lambda settings: not settings.quick,
    )
    for name, title, run, needs in (
        ("sufficiency", "Are CL's head families enough to find the {}?", _sufficiency, _CL_FAMILIES),
        ("circuit", "The circuit that finds the {}", _circuit, _ALL_FAMILIES),
    )
    for axis in reversed(AXES)
]
