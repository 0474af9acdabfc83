"""Figures of semantic binding, ablation and noise."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import COLOURS, GREY, View, bars, canvas, in_words, lines, translucent
from cellmech.figures.rankings import best_heads, head_map, shared_heads
from cellmech.results.result import Result
from cellmech.tasks.scoring import CLASSES


def _binding_figures(result: Result) -> dict[str, go.Figure]:
    top1 = lines(result.data, "top1", "axis", "The asked name is most like its own header", "share of questions")
    margin = lines(result.data, "margin", "axis", "Its lead over the next most similar header", "cosine similarity")
    return {
        "top1": top1.update_yaxes(range=[0, 1.03], tickformat=".0%").update_layout(height=340),
        "margin": margin.update_layout(height=300),
    }


def _binding_finding(result: Result) -> str:
    data, sentences = result.data, []
    for axis in data["axis"].to_numpy():
        own = data.sel(axis=axis)
        first, middle = (in_words(own.isel(layer=at), "top1", ".0%") for at in (0, data.sizes["layer"] // 2))
        sentences.append(
            f"The asked {axis} matches its header in {first} at the embedding, and in {middle} half way up."
        )
    return " ".join(sentences)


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


def _noise_figures(result: Result) -> dict[str, go.Figure]:
    figure = bars({"accuracy": result.data}, "accuracy", "Accuracy with noise in the target's row", "exact match")
    return {"accuracy": figure.update_yaxes(range=[0, 1.03], tickformat=".0%").update_layout(height=320)}


def _noise_finding(result: Result) -> str:
    none, pipes, filler = (in_words(result.data.isel(condition=at), "accuracy", ".0%") for at in range(3))
    return f"Accuracy is {none}. Before the target, extra delimiters make it {pipes}, and filler {filler}."


VIEWS = {
    "binding": View(
        _binding_figures,
        "A name and its header are the same word, so they already match at layer 0, the embedding. Only what "
        "rises above layer 0 shows that the model has bound them.",
        _binding_finding,
    ),
    "alignment": View(
        lambda result: {
            "score": head_map(result, f"Attention from the asked {result.settings['axis']} to its header (Eq. 6)")
        },
        "Red heads attend from the name in the question to the matching header more than to the other headers.",
        lambda result: best_heads(result, "alignment score"),
    ),
    "ablation": View(
        _ablation_figures,
        "The heads' outputs are replaced by zeros, by their mean, or by those from another table. The chosen "
        "heads are special only if they do more harm than the grey random sets from the same layers.",
        _ablation_finding,
    ),
    "noise": View(
        _noise_figures,
        "A model that counts delimiters should be hurt by extra ones before the target, and by nothing else.",
        _noise_finding,
    ),
}
