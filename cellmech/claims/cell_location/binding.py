"""CL's semantic binding, on single cells and on several rows (3.2, 6.2 and C.2)."""

import math

import xarray as xr

from cellmech.claims.common import concentrated, held_out, over, reused, third
from cellmech.claims.verdicts import Check, above, below, claim
from cellmech.results.intervals import Interval
from cellmech.results.saved_run import Evidence


def _binds(evidence: Evidence, axis: str) -> list[Check]:
    top1 = evidence["binding"].data["top1_by_example"].sel(axis=axis, drop=True)
    early, embedding = over(top1, third(evidence, 0)), top1.sel(layer=0, drop=True)
    gain = above("its gain over layer 0", early - embedding, 0)
    if embedding.mean() > 0.9:
        # Then no model could pass, and failing would say nothing about this one.
        label = f"its gain over layer 0, where identical words already give {float(embedding.mean()):.2f}"
        gain = Check(label, Interval(gain.measured.value, math.nan, math.nan), "above", 0)
    return [above("top-1 accuracy, first third of layers", early, 0.9), gain]


@claim("CL 3.2, Figure 3a", "top-1 accuracy nears 1 in early layers")
def row_names_come_to_match(evidence: Evidence) -> list[Check]:
    """Early layers make the asked row's name resemble its header, beyond being the same word."""
    return _binds(evidence, "row")


@claim("CL 3.2, Figure 3a", "top-1 accuracy nears 1 in early layers")
def column_names_come_to_match(evidence: Evidence) -> list[Check]:
    """Early layers make the asked column's name resemble its header, beyond being the same word."""
    return _binds(evidence, "column")


@claim("CL 3.2 and C.2", "a sparse set of heads attends from the asked row to its header")
def row_alignment_heads_exist(evidence: Evidence) -> list[Check]:
    """The top row alignment heads attend to the asked row's header, on average more than the best head of
    layer 0, which can only match identical words.
    """
    name = "row-alignment-heads"
    chosen = evidence.chosen(name)
    first = next(head for head in chosen.top(chosen.data["score"].size) if head.layer == 0)
    best, baseline = (held_out(evidence, name, heads).mean("rank") for heads in (chosen.top(evidence.top), [first]))
    return [
        above(f"Eq. 6 for the top {evidence.top}, held out", best["score_by_example"], 0.1),
        above("header by header, less layer 0's best", (best - baseline)["header_score_by_example"], 0),
    ]


@claim("CL 3.2, Figure 3a", "columns align more tightly than rows", presupposes=row_alignment_heads_exist)
def columns_bind_more_tightly(evidence: Evidence) -> list[Check]:
    """Through the middle layers, the asked column stays more like its header than the asked row does."""
    top1 = evidence["binding"].data["top1_by_example"]
    lead = top1.sel(axis="column", drop=True) - top1.sel(axis="row", drop=True)
    middle = over(lead, third(evidence, 1))
    return [
        above("columns less rows in top-1 accuracy", middle, 0),
        above("less the same at layer 0", middle - lead.sel(layer=0, drop=True), 0),
    ]


@claim("CL 3.2", "95% of the top 20 lie in Stage I", presupposes=row_alignment_heads_exist)
def row_alignment_is_early(evidence: Evidence) -> list[Check]:
    """Most row alignment heads lie in Stage I."""
    return concentrated(evidence, "row-alignment-heads", evidence.stages.binding, "I")


def _zeroed(evidence: Evidence, name: str, measure: str, **cell: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Returns a measure for the chosen heads, and for the random set for which it is largest."""
    values = evidence[name].data[f"{measure}_by_example"].sel({"fill": "zero"} | cell).astype(float)
    random = values.drop_sel(head_set="chosen")
    worst = random.isel(head_set=int(random.mean("example").fillna(0).to_numpy().argmax()), drop=True)
    return values.sel(head_set="chosen", drop=True), worst


def _collapses(evidence: Evidence, name: str) -> list[Check]:
    chosen, random = _zeroed(evidence, name, "lost")
    return [
        above("right answers lost", chosen, 0.5),
        above("less the most harmful random set's", chosen - random, 0),
    ]


@claim("CL 3.2, Figure 3b", "accuracy falls from 94% to 5%; random heads cost 14 points")
def row_heads_are_needed(evidence: Evidence) -> list[Check]:
    """Zeroing the row alignment heads loses most right answers, and more than matched random heads do."""
    return _collapses(evidence, "row-ablation")


@claim("CL 3.2, Figure 3b", "29% of answers come from a wrong row, against 11% for random heads")
def row_ablation_picks_wrong_rows(evidence: Evidence) -> list[Check]:
    """Without the row alignment heads, answers come from the right column but a wrong row."""
    chosen, random = _zeroed(evidence, "row-ablation", "share", answer_class="wrong row")
    before = evidence["row-ablation"].data["baseline_share_by_example"].sel(answer_class="wrong row")
    return [
        above("rise in wrong-row answers", chosen - before, 0.1),
        above("beyond the worst random set's", chosen - random, 0),
    ]


@claim("CL 3.2, Figure 12", "accuracy falls by 7 points, less than for random heads")
def column_heads_are_not_needed(evidence: Evidence) -> list[Check]:
    """Zeroing the column alignment heads does little harm, and no more than matched random heads do."""
    chosen, _ = _zeroed(evidence, "column-ablation", "lost")
    random = evidence["column-ablation"].data["lost_by_example"].sel(fill="zero").drop_sel(head_set="chosen")
    return [
        below("right answers lost", chosen, 0.25),
        below("less the random sets' mean", chosen - random.mean("head_set"), 0.1),
    ]


@claim("CL 6.2, Figure 10a", "accuracy on several rows falls from 82% to 0.4%")
def row_heads_serve_several_rows(evidence: Evidence) -> list[Check]:
    """Questions about several rows need the row alignment heads that were found on single cells."""
    return [*_collapses(evidence, "multi-row-ablation"), reused(evidence, "multi-row-overlap")]
