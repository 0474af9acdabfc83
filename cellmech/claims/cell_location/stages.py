"""CL's three stages, and the mover heads (3.1, 3.4 and C.1)."""

import xarray as xr
from scipy.stats import binomtest

from cellmech.claims.common import held_out, over, third
from cellmech.claims.verdicts import Check, above, below, claim, measure
from cellmech.errors import InconclusiveError
from cellmech.results.heads import MOVER_ATTENDS
from cellmech.results.result import Result
from cellmech.results.saved_run import Evidence
from cellmech.results.stages import CELLS, HEADERS, summed_effect


def _followed(evidence: Evidence, name: str) -> Result:
    """Returns a patching result, if the corruption really moves the model towards the foil.

    An effect is a ratio, so it has a shape even on a model that knows nothing. There, half the pairs move the wrong
    way and are excluded for their gap, so those count here too.
    """
    result = evidence[name]
    gap = result.data["clean_logit_diff_by_example"] - result.data["corrupt_logit_diff_by_example"]
    pairs = gap.size + sum("gap" in reason for reason in result.excluded.values())
    if measure(gap).low <= 1 or binomtest(gap.size, pairs).proportion_ci().low <= 0.5:
        raise InconclusiveError(f"the answer is not shown to follow the corruption in {name}")
    return result


def _region(result: Result, number: int) -> xr.DataArray:
    return result.data["effect_by_example"].sel(region=number, drop=True)


def _question_first_matters(evidence: Evidence, axis: str, region: int) -> list[Check]:
    result = _followed(evidence, f"stages-{axis}-question")
    name, weight = _region(result, region), result.data["weight"]
    return [
        above(f"effect at the asked {axis}, first third of layers", over(name, third(evidence, 0)), 0.5, weight),
        below("the same, last third", over(name, range(third(evidence, 2).start - 1, 10**4)), 0.25, weight),
    ]


def _headers_then_cells(evidence: Evidence, axis: str) -> list[Check]:
    result, stages = _followed(evidence, f"stages-{axis}-swap"), evidence.stages
    cells, headers = summed_effect(result, CELLS), summed_effect(result, HEADERS[axis])
    weight = result.data["weight"]
    return [
        above("effect at the two cells, Stage II", over(cells, stages.locating), 0.25, weight),
        above("headers less cells, Stage I", over(headers - cells, stages.binding), 0.25, weight),
    ]


@claim("CL 3.1, Figure 2", "the effect sits on the asked names in layers 0-15 of 36")
def stage_one_in_the_question(evidence: Evidence) -> list[Check]:
    """In early layers, what decides the column is held in the question's own name for it."""
    return _question_first_matters(evidence, "column", 12)


@claim("CL 3.1, Figure 2", "the effect moves from headers to the cell in layers 16-22")
def stage_two_in_the_cells(evidence: Evidence) -> list[Check]:
    """In a band of middle layers, the effect passes from the column headers to the cells."""
    return _headers_then_cells(evidence, "column")


@claim("CL 3.1, Figure 2", "from layer 23 the answer is at the last token")
def stage_three_at_the_last_token(evidence: Evidence) -> list[Check]:
    """In late layers the last token holds the answer, and the table no longer matters."""
    result, late = _followed(evidence, "stages-column-swap"), evidence.stages.moving
    last, weight = result.data["end_effect_by_example"].sel(part="last token"), result.data["weight"]
    table = summed_effect(result, CELLS + HEADERS["column"])
    return [
        above("effect at the last token, Stage III", over(last, late), 0.5, weight),
        below("effect at the headers and cells", over(table, late), 0.25, weight),
    ]


@claim("CL C.1, Figure 11", "row patching shows the same stages")
def rows_pass_the_same_stages(evidence: Evidence) -> list[Check]:
    """Finding the row passes through the same stages, in the same layers, as finding the column."""
    return [*_headers_then_cells(evidence, "row"), _question_first_matters(evidence, "row", 14)[0]]


@claim("CL 3.4, Figure 5", "three heads attend to the target in over 70% of examples")
def mover_heads_copy_the_cell(evidence: Evidence) -> list[Check]:
    """The three heads with most effect at the last token attend to the target cell."""
    _followed(evidence, "mover-heads")
    data = held_out(evidence, "mover-heads", evidence.chosen("mover-heads").top(3))
    return [
        above("they attend most to the target, held out", data["attends_by_example"].mean("rank"), MOVER_ATTENDS),
        above("their summed effect", data["effect_by_example"].sum("rank"), 0.1, data["weight"]),
    ]


@claim("CL 3.4, Figure 5", "positive effects become dense from layer 23")
def movers_act_in_stage_three(evidence: Evidence) -> list[Check]:
    """Heads bring the answer to the last token in Stage III, rather than before it."""
    data = _followed(evidence, "mover-heads").data
    by_layer = data["effect_by_example"].sum("head")
    late = by_layer["layer"].isin(list(evidence.stages.moving))
    inside, before = (by_layer.where(part, 0).sum("layer") for part in (late, ~late))
    return [
        above("summed head effects, Stage III", inside, 0.5, data["weight"]),
        above("less those before it", inside - before, 0, data["weight"]),
    ]
