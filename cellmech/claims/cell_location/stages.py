"""CL's three stages, and the mover heads (3.1, 3.4, C.1 and D.2).

The stages' boundaries come from the column headers' effect and from the mechanism test's `answer`. So no check here
rests on either of those alone, since it could not fail.
"""

import numpy as np
import xarray as xr

from cellmech.claims.common import held_out, over, third
from cellmech.claims.verdicts import Check, above, below, claim, measure, require
from cellmech.errors import InconclusiveError
from cellmech.results.heads import MOVER_ATTENDS, MOVER_EFFECT, likely_movers
from cellmech.results.intervals import Interval
from cellmech.results.mechanism import ADDRESSES, LAST_TOKEN, QUESTION
from cellmech.results.paradigms import CARRYING, cells_at_their_peak
from cellmech.results.result import Result
from cellmech.results.saved_run import STAGE_MAP, Evidence
from cellmech.results.stages import CELLS, HEADERS, summed_effect

_ASKED = {"column": 12, "row": 14}
# A head that attends to the target less often than this is plainly no mover, on any number of tables that can judge.
_SELDOM = 0.2


def _followed(evidence: Evidence, name: str) -> Result:
    """Returns a patching result, if the corruption really moves the model towards the foil.

    An effect is a ratio, so it has a shape even on a model that knows nothing. There, half the pairs move
    the wrong way and are excluded for their gap, so those count here too.
    """
    result = evidence[name]
    gap = result.data["clean_logit_diff_by_example"] - result.data["corrupt_logit_diff_by_example"]
    reason = f"the answer is not shown to follow the corruption in {name}"
    require(above("gap", gap, 1), reason)
    gapless = [example for example, why in result.excluded.items() if "gap" in why]
    tables = [*gap["table"].to_numpy(), *gapless]
    moved = xr.DataArray(np.arange(len(tables)) < gap.size, {"table": ("example", tables)}, "example")
    require(above("pairs with a gap", moved, 0.5), reason)
    return result


def _donors(evidence: Evidence, axis: str) -> xr.Dataset:
    """Returns the mechanism test's data, if it has enough tables. Without them Stage III may begin too early."""
    data = evidence[f"{axis}-mechanism"].data
    measure(data["unpatched"].sel(site=LAST_TOKEN, outcome="unchanged"))
    return data


def _held_by_the_name(evidence: Evidence, axis: str) -> list[Check]:
    """Checks the asked name's effect early and late. A model that shows no stages is cut into thirds instead."""
    result = _followed(evidence, f"stages-{axis}-question")
    name, weight = summed_effect(result, [_ASKED[axis]]), result.data["weight"]
    try:
        stages = evidence.stages
    except InconclusiveError:
        early, late = "first third of layers", "last third"
        bands = third(evidence, 0), range(third(evidence, 2).start - 1, evidence.model["layers"])
    else:
        # At layer 0 the name is the only difference between the prompts, so its effect is 1 in any model.
        early, late, bands = "Stage I", "Stage III", (stages.binding[1:], stages.moving[1:] or stages.moving)
    return [
        above(f"effect at the asked {axis}, {early}", over(name, bands[0]), 0.5, weight),
        below(f"the same, {late}", over(name, bands[1]), 0.25, weight),
    ]


def _passed_on(evidence: Evidence, axis: str) -> Check:
    """Checks that in Stage II the swap acts through the cells or the question, whichever the model uses."""
    result, stages = _followed(evidence, f"stages-{axis}-swap"), evidence.stages
    onward = summed_effect(result, [*CELLS, *_ASKED.values()]) + result.data["end_effect_by_example"].sum("part")
    lead = over(onward - summed_effect(result, HEADERS[axis]), stages.located)
    return above(
        f"effect at the cells and question less the {axis} headers', Stage II", lead, 0.25, result.data["weight"]
    )


def _no_stage_two(evidence: Evidence) -> Check:
    """Checks an empty Stage II against the noise: do the headers still matter just before the answer moves?"""
    result, before = _followed(evidence, STAGE_MAP), evidence.stages.moving.start - 1
    headers, weight = summed_effect(result, HEADERS["column"]), result.data["weight"]
    if before not in headers["layer"]:
        raise InconclusiveError(f"Stage II is empty or is layer {before} alone, which the swap map leaves out")
    peak = headers.sel(layer=headers.weighted(weight).mean("example").idxmax(), drop=True)
    label = "the headers' effect in the block before Stage III, less half its peak"
    return below(label, headers.sel(layer=before, drop=True) - peak / 2, 0, weight)


def _at_the_last_token(evidence: Evidence, axis: str) -> list[Check]:
    """Checks the layers after Stage III's first block, of which a thinned swap map may have none."""
    result, late = _followed(evidence, f"stages-{axis}-swap"), evidence.stages.moving[1:]
    copied = over(_donors(evidence, axis)["absent_share_by_example"].sel(outcome="answer"), late)
    checks = [above("the last token gives its answer in a table that lacks it, Stage III", copied, 0.5, share=True)]
    if result.data["layer"].isin(list(late)).any():
        last, weight = result.data["end_effect_by_example"].sel(part=LAST_TOKEN), result.data["weight"]
        table = summed_effect(result, CELLS + HEADERS[axis])
        checks.append(above("effect at the last token", over(last, late), 0.5, weight))
        checks.append(below("effect at the headers and cells", over(table, late), 0.25, weight))
    return checks


@claim("CL 3.1, Figure 2", "the effect sits on the asked names in layers 0-15 of 36")
def stage_one_in_the_question(evidence: Evidence) -> list[Check]:
    """In early layers, what decides the column is held in the question's own name for it."""
    return _held_by_the_name(evidence, "column")


@claim("CL 3.1, Figure 2", "the effect moves from headers to the cell in layers 16-22")
def stage_two_in_the_cells(evidence: Evidence) -> list[Check]:
    """In a band of middle layers the headers have been read, and the answer is still in the cells."""
    stages, donors = evidence.stages, _donors(evidence, "column")
    if not stages.locating:
        return [_no_stage_two(evidence)]
    won = donors["share_by_example"].sel(site=QUESTION, outcome=ADDRESSES).sum("outcome", skipna=False)
    label = "another question's address picks a cell of this table, Stage II"
    return [_passed_on(evidence, "column"), above(label, over(won, stages.located), 0.5, share=True)]


@claim("CL 3.1, Figure 2", "from layer 23 the answer is at the last token")
def stage_three_at_the_last_token(evidence: Evidence) -> list[Check]:
    """In late layers the last token holds the answer, and the table no longer matters."""
    return _at_the_last_token(evidence, "column")


@claim("CL C.1, Figure 11", "row patching shows the same stages")
def rows_pass_the_same_stages(evidence: Evidence) -> list[Check]:
    """Finding the row passes through the same stages, in the same layers, as finding the column."""
    result = _followed(evidence, "stages-row-swap")
    headers = over(summed_effect(result, HEADERS["row"]), evidence.stages.binding)
    return [
        above("effect at the row headers, Stage I", headers, 0.25, result.data["weight"]),
        _held_by_the_name(evidence, "row")[0],
        _passed_on(evidence, "row"),
        *_at_the_last_token(evidence, "row"),
    ]


@claim("CL D.2, Figure 14", "Qwen models work through the table's tokens, and Llama models read them directly")
def cells_carry_their_header_names(evidence: Evidence) -> list[Check]:
    """The model works through the table's tokens: a cell takes on its header's name, which counting has no use for."""
    result = _followed(evidence, STAGE_MAP)
    label = "effect at the two cells when headers are swapped, at its peak"
    return [above(label, cells_at_their_peak(result), CARRYING, result.data["weight"])]


def _is_mover(data: xr.Dataset) -> Interval:
    """Applies CL's rule to one head. The value says whether it passes, and the bounds whether it must and may."""
    effect, attends = (
        measure(data["effect_by_example"], data["weight"]),
        measure(data["attends_by_example"], share=True),
    )
    return Interval(*(float(e > MOVER_EFFECT and a > MOVER_ATTENDS) for e, a in zip(effect, attends, strict=True)))


@claim("CL 3.4, Figure 5", "three heads attend to the target in over 70% of examples")
def mover_heads_copy_the_cell(evidence: Evidence) -> list[Check]:
    """Some heads both shift the answer at the last token and attend to the target cell."""
    _followed(evidence, "mover-heads").require("attention")
    ranking, chosen = evidence.ranking("mover-heads"), evidence.chosen("mover-heads")
    candidates, everyone = likely_movers(ranking, chosen.tables), chosen.top(ranking.data["effect"].size)
    data = held_out(evidence, "mover-heads", everyone)
    measure(data["weight"])  # Inconclusive on too few tables, even where no head attends.
    passing = certain = possible = 0.0
    for rank in np.flatnonzero(data["attends_by_example"].mean("example") > _SELDOM):
        passes, must, may = _is_mover(data.isel(rank=rank))
        possible += may
        if everyone[rank] in candidates:
            passing, certain = passing + passes, certain + must
    label = f"heads with a positive effect that attend to the target in over {MOVER_ATTENDS:.0%} of held-out examples"
    return [Check(label, Interval(passing, certain, possible), "above", 0)]


@claim("CL 3.4, Figure 5", "positive effects become dense from layer 23", presupposes=mover_heads_copy_the_cell)
def movers_act_in_stage_three(evidence: Evidence) -> list[Check]:
    """The heads that bring the cell to the last token act in Stage III, rather than before it."""
    data = _followed(evidence, "mover-bands").data
    _donors(evidence, "column")
    effect, weight = data["effect_by_example"], data["weight"]
    lead = effect.sel(band="movers in Stage III", drop=True) - effect.sel(band="earlier movers", drop=True)
    return [
        above("joint effect of Stage III's heads", effect.sel(band="Stage III"), 0.5, weight),
        above("joint effect of its movers, less that of earlier ones", lead, 0, weight),
    ]
