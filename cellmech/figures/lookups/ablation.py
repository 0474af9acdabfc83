"""Figures of the answers with some heads ablated."""

from collections import Counter
from itertools import product

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.captions import compared
from cellmech.figures.charts import (
    COLOURS,
    GREY,
    Caption,
    View,
    bars,
    by_label,
    canvas,
    counted,
    highlight_chosen,
    in_words,
    translucent,
)
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result
from cellmech.tasks.scoring import CLASSES


def sankey(before: xr.DataArray, after: xr.DataArray, title: str) -> go.Figure:
    """Draws how answers flow between the seven classes. Where `after` has several head sets, it draws their mean."""
    flows = {}
    for source, target in product(CLASSES, CLASSES):
        if share := float(((before == source) & (after == target)).mean()):
            flows[source, target] = share
    nodes, totals = [], []
    for side, name in product((0, 1), CLASSES):
        if shares := [share for pair, share in flows.items() if pair[side] == name]:
            nodes.append((side, name))
            totals.append(sum(shares))
    colour = dict(zip(CLASSES, COLOURS, strict=False))
    diagram = go.Sankey(
        valueformat=".0%",
        node={
            "label": [f"{name} {total:.0%}" for (_, name), total in zip(nodes, totals, strict=True)],
            "color": [colour[name] for _, name in nodes],
            "line": {"width": 0},
            "pad": 14,
        },
        link={
            "source": [nodes.index((0, source)) for source, _ in flows],
            "target": [nodes.index((1, target)) for _, target in flows],
            "value": list(flows.values()),
            "color": [translucent(colour[target], 0.3) for _, target in flows],
        },
    )
    return canvas(title, height=300).add_trace(diagram).update_layout(margin={"b": 20})


def _ablation_figures(result: Result) -> dict[str, go.Figure]:
    data = result.data
    accuracy = bars(by_label(data, "head_set"), "accuracy", "Accuracy with the heads ablated", "exact match")
    highlight_chosen(accuracy)
    accuracy.add_hline(
        float(data["baseline_accuracy"]), line={"color": GREY, "dash": "dash"}, annotation_text="not ablated"
    )
    fill, before = str(data["fill"][0].item()), data["baseline_outcome"]
    after = data["outcome"].sel(fill=fill)
    return {
        "accuracy": accuracy.update_yaxes(range=[0, 1.08], tickformat=".0%").update_layout(height=340),
        "flow": sankey(
            before,
            after.sel(head_set="chosen"),
            f"Answers before and after {fill} ablation of the chosen heads",
        ),
        "random flow": sankey(before, after.drop_sel(head_set="chosen"), "The same for matched random heads"),
    }


def _ablation_finding(result: Result) -> str:
    data = result.data.isel(fill=0)
    random = ", ".join(f"{value:.0%}" for value in data["accuracy"].drop_sel(head_set="chosen").to_numpy())
    right = data["accuracy_by_example"].astype(float)
    order = compared(right.sel(head_set="chosen", drop=True), right.drop_sel(head_set="chosen").mean("head_set"))
    return (
        f"{data['fill'].item().capitalize()} ablation of {counted(len(result.settings['heads']), 'chosen head')} takes "
        f"accuracy from {in_words(data, 'baseline_accuracy', '.0%')} to "
        f"{in_words(data.sel(head_set='chosen'), 'accuracy', '.0%')}. "
        f"Matched random sets leave {random}, and accuracy without the chosen heads is {order} their mean."
        f"{shared_heads(result.provenance['head_sets'].values())}"
    )


def _losses(before: xr.DataArray, after: xr.DataArray) -> str:
    """Says what became of the answers that were right."""
    outcomes = after.isel(example=(before == "exact").to_numpy()).to_numpy().ravel().tolist()
    if not outcomes:
        return "No answer was right to begin with."
    lost = Counter(outcome for outcome in outcomes if outcome != "exact")
    if not lost:
        return "Every right answer stays right."
    name, count = lost.most_common(1)[0]
    return (
        f"In this sample {lost.total() / len(outcomes):.0%} of the right answers are lost, and “{name}” takes "
        f"{count / lost.total():.0%} of those."
    )


def _captions(result: Result) -> dict[str, Caption]:
    before, after = result.data["baseline_outcome"], result.data["outcome"].isel(fill=0)
    return {
        "flow": Caption(
            "Follow the widest band that leaves “exact” on the left. Where it ends tells what the heads were doing.",
            _losses(before, after.sel(head_set="chosen")),
        ),
        "random flow": Caption(
            "Compare this with the chart above. A flow that shows in both is not special to the chosen heads.",
            _losses(before, after.drop_sel(head_set="chosen")),
        ),
    }


VIEWS = {
    "ablation": View(
        _ablation_figures,
        "The heads' outputs are replaced by zeros, by their mean, or by those from another table. The chosen "
        "heads are special only if they do more harm than the grey random sets from the same layers.",
        _ablation_finding,
        _captions,
    ),
}
