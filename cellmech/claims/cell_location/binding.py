"""CL's semantic binding, on single cells and on several rows (3.2, 6.2 and C.2)."""

import math

import xarray as xr

from cellmech.claims.common import (
    best_on_other_half,
    concentrated,
    held_out,
    listed,
    over,
    placed_stages,
    reused,
    within,
)
from cellmech.claims.verdicts import Check, above, below, claim, require
from cellmech.errors import InconclusiveError, NotRunError
from cellmech.results.families import active_heads, are_active
from cellmech.results.intervals import Interval
from cellmech.results.result import Head, by_score
from cellmech.results.saved_run import Evidence

# The least Eq. 6 at which heads can be said to attend from a name to its header.
LEAST_ALIGNMENT = 0.1
# An ablation that loses less than this share of the right answers does little harm.
LITTLE_HARM = 0.25


def _binds(evidence: Evidence, axis: str) -> list[Check]:
    top1 = evidence["binding"].data["top1_by_example"].sel(axis=axis, drop=True)
    peak = best_on_other_half(within(top1, range(1, evidence.model["layers"] // 2 + 1)), "layer")
    early, embedding = top1.sel(layer=peak), top1.sel(layer=0, drop=True)
    gain = above("its gain over layer 0", early - embedding, 0)
    if embedding.mean() > 0.9:
        # Then no model could pass, and failing would say nothing about this one.
        label = f"its gain over layer 0, where identical words already give {float(embedding.mean()):.2f}"
        gain = Check(label, Interval(gain.measured.value, math.nan, math.nan), "above", 0)
    return [above(f"top-1 accuracy at layer {listed(peak)}", early, 0.9, share=True), gain]


@claim("CL 3.2, Figure 3a", "top-1 accuracy nears 1 in early layers")
def row_names_come_to_match(evidence: Evidence) -> list[Check]:
    """Early layers make the asked row's name resemble its header, beyond being the same word."""
    return _binds(evidence, "row")


@claim("CL 3.2, Figure 3a", "top-1 accuracy nears 1 in early layers")
def column_names_come_to_match(evidence: Evidence) -> list[Check]:
    """Early layers make the asked column's name resemble its header, beyond being the same word."""
    return _binds(evidence, "column")


def _alignment(evidence: Evidence, axis: str, heads: list[Head], score: str = "score") -> xr.DataArray:
    return held_out(evidence, f"{axis}-alignment-heads", heads)[f"{score}_by_example"].mean("rank")


def _attending(evidence: Evidence, axis: str, heads: list[Head]) -> Check:
    score = _alignment(evidence, axis, heads)
    # The equal weights say that a score of exactly 0 is an amount of attention, and not a wrong answer.
    return above(f"Eq. 6 for the top {len(heads)}, held out", score, LEAST_ALIGNMENT, xr.ones_like(score))


@claim("CL 3.2 and C.2", "a sparse set of heads attends from the asked row to its header")
def row_alignment_heads_exist(evidence: Evidence) -> list[Check]:
    """The best heads past layer 0 attend to the asked row's header, and more than as many of the best heads of
    layer 0, which can only match identical words.
    """
    scores = evidence.chosen("row-alignment-heads").data["score"]
    first, later = scores.isel(layer=[0]), scores.isel(layer=slice(1, None))
    if not later.size:
        raise InconclusiveError("the model has no layer past layer 0")
    active = int(are_active(later.to_numpy().ravel()).sum())
    count = max(1, min(active, evidence.top, first.size))
    best, rivals = by_score(later)[:count], by_score(first)[:count]
    lead = _alignment(evidence, "row", best, "header_score") - _alignment(evidence, "row", rivals, "header_score")
    return [_attending(evidence, "row", best), above(f"header by header, less layer 0's top {count}", lead, 0)]


@claim("CL 3.2, Figure 3a", "columns align more tightly than rows", presupposes=row_alignment_heads_exist)
def columns_bind_more_tightly(evidence: Evidence) -> list[Check]:
    """Through the layers, the asked column stays more like its header than the asked row does."""
    data = evidence["binding"].data
    # A table with fewer columns than rows would favour the columns even if nothing matched.
    top1 = (data["top1_by_example"] - data["chance_by_example"]) / (1 - data["chance_by_example"])
    lead = top1.sel(axis="column", drop=True) - top1.sel(axis="row", drop=True)
    later = over(lead, range(1, evidence.model["layers"] + 1))
    return [
        above("columns less rows in top-1 accuracy beyond chance", later, 0),
        above("less the same at layer 0", later - lead.sel(layer=0, drop=True), 0),
    ]


@claim("CL 3.2", "95% of the top 20 lie in Stage I", presupposes=row_alignment_heads_exist)
def row_alignment_is_early(evidence: Evidence) -> list[Check]:
    """Most row alignment heads lie in Stage I."""
    return concentrated(evidence, "row-alignment-heads", placed_stages(evidence).binding, "I")


def _zeroed(evidence: Evidence, name: str, axis: str) -> xr.Dataset:
    """Returns a zero ablation of an axis's alignment heads, if the model has such heads.

    Every ranking has best heads. Where none attends to a header they are any heads, and their loss says nothing.
    """
    data = evidence[name].data.sel(fill="zero", drop=True)
    family = active_heads(evidence.chosen(f"{axis}-alignment-heads"), evidence.top)
    attending = _attending(evidence, axis, family)
    require(attending, f"no heads are shown to attend from the asked {axis} to its header ({attending})")
    if len(evidence[name].settings["heads"]) > len(family):
        raise NotRunError(name, f"{name} was run with idle heads among the chosen ones")
    return data


def _chosen_and_worst(harm: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Returns the harm that the chosen heads do, and that of the random set which does most."""
    harm = harm.astype(float)
    random = harm.drop_sel(head_set="chosen")
    worst = random.isel(head_set=int(random.mean("example").fillna(0).to_numpy().argmax()), drop=True)
    return harm.sel(head_set="chosen", drop=True), worst


def _beyond_random(chosen: xr.DataArray, worst: xr.DataArray, much: float) -> Check:
    """Checks that the chosen heads lose more than any random set. If both lose `much`, neither is shown to matter."""
    check = above("less the most harmful random set's", chosen - worst, 0)
    if min(float(chosen.mean()), float(worst.mean())) > much:
        require(
            check,
            f"the model is too fragile to tell: zeroing these heads loses {float(chosen.mean()):.0%} of right "
            f"answers, which is not shown to be worse than the {float(worst.mean()):.0%} lost to random heads",
        )
    return check


def _collapses(evidence: Evidence, name: str, most: float) -> list[Check]:
    chosen, worst = _chosen_and_worst(_zeroed(evidence, name, "row")["lost_by_example"])
    return [above("right answers lost", chosen, most, share=True), _beyond_random(chosen, worst, most)]


@claim("CL 3.2, Figure 3b", "accuracy falls from 94% to 5%; random heads cost 14 points")
def row_heads_are_needed(evidence: Evidence) -> list[Check]:
    """Zeroing the row alignment heads loses over half as many right answers as guessing the row would, and more
    than matched random heads do.
    """
    lost_by_guessing = 1 - float(evidence["accuracy"].data["chance"].mean())
    return _collapses(evidence, "row-ablation", round(lost_by_guessing / 2, 2))


@claim("CL 3.2, Figure 3b", "29% of answers come from a wrong row, against 11% for random heads")
def row_ablation_picks_wrong_rows(evidence: Evidence) -> list[Check]:
    """Without the row alignment heads, answers come from the right column but a wrong row."""
    data = _zeroed(evidence, "row-ablation", "row").sel(answer_class="wrong row", drop=True)
    chosen, worst = _chosen_and_worst(data["share_by_example"])
    return [
        above("rise in wrong-row answers", chosen - data["baseline_share_by_example"], 0.1),
        above("beyond the worst random set's", chosen - worst, 0),
    ]


def _lost_without_column_heads(evidence: Evidence) -> tuple[xr.DataArray, xr.DataArray]:
    return _chosen_and_worst(_zeroed(evidence, "column-ablation", "column")["lost_by_example"])


@claim("CL 3.2, Figure 12", "accuracy falls by 7 points")
def column_heads_are_not_needed(evidence: Evidence) -> list[Check]:
    """Zeroing the column alignment heads loses few right answers."""
    chosen, worst = _lost_without_column_heads(evidence)
    harmless = below("right answers lost", chosen, LITTLE_HARM, share=True)
    if harmless.outcome == "fails":
        # To fail is to call the heads needed, which takes the same control as it does for rows.
        return [harmless, _beyond_random(chosen, worst, LITTLE_HARM)]
    return [harmless]


@claim("CL 3.2, Figure 12", "accuracy falls by 7 points, and by 14 for random heads")
def column_heads_are_no_worse_than_random(evidence: Evidence) -> list[Check]:
    """Zeroing the column alignment heads loses few right answers beyond those that matched random heads lose."""
    chosen, worst = _lost_without_column_heads(evidence)
    return [below("right answers lost, less the most harmful random set's", chosen - worst, LITTLE_HARM)]


@claim("CL 6.2, Figure 10a", "accuracy on several rows falls from 82% to 0.4%")
def row_heads_serve_several_rows(evidence: Evidence) -> list[Check]:
    """Questions about several rows need the row alignment heads that were found on single cells."""
    return [*_collapses(evidence, "multi-row-ablation", 0.5), reused(evidence, "multi-row-overlap")]


@claim("CL 6.2, Figure 10a", "47% of the right answers turn into a wrong row or a row header")
def several_rows_fail_as_one_does(evidence: Evidence) -> list[Check]:
    """Without the row alignment heads, right answers about several rows turn into a wrong row or a row header."""
    data = _zeroed(evidence, "multi-row-ablation", "row")
    misplaced = data["outcome"].isin(["wrong row", "row header"]).where(data["baseline_outcome"] == "exact")
    chosen, worst = _chosen_and_worst(misplaced)
    return [
        above("right answers that turn so", chosen, 0.25, share=True),
        above("beyond the worst random set's", chosen - worst, 0),
    ]
