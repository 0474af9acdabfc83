"""Figures of the answers with some heads ablated."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import COLOURS, GREY, View, bars, canvas, in_words, translucent
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result
from cellmech.tasks.scoring import CLASSES


def sankey(before: xr.DataArray, after: xr.DataArray, title: str) -> go.Figure:
    """How answers flow between the seven classes. Where `after` has several head sets, their mean."""
    flows = {(a, b): float(((before == a) & (after == b)).mean()) for a in CLASSES for b in CLASSES}
    flows = {pair: share for pair, share in flows.items() if share}
    nodes = [(side, name) for side in (0, 1) for name in CLASSES if any(pair[side] == name for pair in flows)]
    totals = [sum(share for pair, share in flows.items() if pair[side] == name) for side, name in nodes]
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
            "source": [nodes.index((0, a)) for a, _ in flows],
            "target": [nodes.index((1, b)) for _, b in flows],
            "value": list(flows.values()),
            "color": [translucent(colour[b], 0.3) for _, b in flows],
        },
    )
    return canvas(title, height=300).add_trace(diagram).update_layout(margin={"b": 20})


def _ablation_figures(result: Result) -> dict[str, go.Figure]:
    data = result.data
    series = {str(name): data.sel(head_set=name) for name in data["head_set"].to_numpy()}
    accuracy = bars(series, "accuracy", "Accuracy with the heads ablated", "exact match")
    accuracy.update_traces(marker_color="#bbb").update_traces(marker_color=COLOURS[1], selector={"name": "chosen"})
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
    return (
        f"{data['fill'].item().capitalize()} ablation of the {len(result.settings['heads'])} chosen heads takes "
        f"accuracy from {in_words(data, 'baseline_accuracy', '.0%')} to "
        f"{in_words(data.sel(head_set='chosen'), 'accuracy', '.0%')}. "
        f"Matched random sets leave {random}.{shared_heads(result.provenance['head_sets'].values())}"
    )


VIEWS = {
    "ablation": View(
        _ablation_figures,
        "The heads' outputs are replaced by zeros, by their mean, or by those from another table. The chosen "
        "heads are special only if they do more harm than the grey random sets from the same layers.",
        _ablation_finding,
    ),
}
