"""Figures of attention while answering: where it goes, what it predicts, and what masking it costs."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import COLOURS, GREY, View, add_line, bars, canvas, in_words, layer_span, lines
from cellmech.results.result import Result


def by_label(data: xr.Dataset, dim: str) -> dict[str, xr.Dataset]:
    return {str(label): data.sel({dim: label}) for label in data[dim].to_numpy()}


def level(figure: go.Figure, y: float, text: str) -> go.Figure:
    """A labelled line to compare with."""
    line = {"color": GREY, "dash": "dot", "width": 1.5}
    return figure.add_hline(y, line=line, annotation_text=text, annotation_position="top left")


def in_percent(figure: go.Figure) -> go.Figure:
    return figure.update_yaxes(tickformat=".1~%", rangemode="tozero")


def unanswered(data: xr.Dataset) -> str:
    endings = ("cut off", "no final answer", "in a sentence")
    cut, missing, wordy = (int(data["count"].sel(ending=name).sum()) for name in endings)
    return (
        f"Of {int(data['count'].sum())} responses, {cut} ran into the token limit, {missing} had no final "
        f"answer, and {wordy} held the right answer in a sentence; all those count as wrong."
    )


def how_asked(result: Result) -> str:
    """Says so where the model has no ordinary chat template."""
    chat = result.settings["chat"]
    return f" The prompts were given as {chat}." * (chat != "chat")


def _dynamics_figures(result: Result) -> dict[str, go.Figure]:
    data = result.data
    entropy = canvas("Entropy of attention within the table", "layer", "nats", height=340)
    add_line(entropy, data, "entropy", "table", COLOURS[1])
    level(entropy, float(data["even_entropy"]), "uniform attention").update_layout(showlegend=False)
    accuracy = bars({"accuracy": data}, "benchmark_accuracy", "Accuracy by benchmark", "right answers")
    return {
        "ratio": in_percent(lines(data, "ratio", "segment", "Attention on each segment", "share of the prompt's")),
        "entropy": entropy,
        "contribution": lines(data, "contribution", "origin", "What attention writes from each source", "norm ÷ heads"),
        "accuracy": in_percent(accuracy).update_layout(height=300),
    }


def _dynamics_finding(result: Result) -> str:
    data = result.data
    ratio, written = data["ratio"].sel(segment="table"), data["contribution"].sel(origin="table")
    return (
        f"The table gets {float(ratio.min()):.0%} to {float(ratio.max()):.0%} of the attention, depending on "
        f"the layer. Within it attention is narrowest in layer {int(data['entropy'].idxmin())}, and it "
        f"contributes most in layer {int(written.idxmax())}. Accuracy is {in_words(data, 'accuracy', '.0%')}. "
        f"{unanswered(data)}{how_asked(result)}"
    )


def _answers_figures(result: Result) -> dict[str, go.Figure]:
    data, band = result.data, result.settings["layers"]
    focus = canvas("Attention on the right cell", "layer", "share of attention on cells", height=340)
    add_line(focus, data, "focus", "right cell", COLOURS[0])
    level(focus, float(data["focus_chance"]), "its share of tokens").update_layout(showlegend=False)
    for layer in band:
        focus.add_vrect(layer - 0.5, layer + 0.5, fillcolor=GREY, opacity=0.15, line_width=0)
    rows = {
        "holds the response": ("response_hit", "response_chance"),
        "holds the right cell": ("answer_hit", "answer_chance"),
        "right, given a hit": ("accuracy_given_hit", "accuracy"),
        "right, given a miss": ("accuracy_given_miss", "accuracy"),
        "a miss, given an error": ("miss_among_errors", "miss_chance"),
    }
    series, chances = {}, {}
    for top, own in by_label(data, "top").items():
        parts = {
            f"rate{end}": ("case", [float(own[name + end]) for name, _ in rows.values()])
            for end in ("", "_low", "_high")
        }
        series[f"top {top}"] = xr.Dataset(parts, {"case": list(rows)})
        chances[f"top {top}"] = [float(own[chance]) for _, chance in rows.values()]
    hits = bars(series, "rate", "The most attended cells against the answers", "share of questions")
    for index, (name, chance) in enumerate(chances.items()):
        marker = {"symbol": "diamond", "color": "#fff", "size": 9, "line": {"color": "#111", "width": 1.5}}
        hits.update_traces(offsetgroup=name, selector={"name": name})
        hits.add_scatter(
            x=list(rows),
            y=chance,
            mode="markers",
            marker=marker,
            name="chance",
            cliponaxis=False,
            offsetgroup=name,
            showlegend=not index,
        )
    auroc = bars({"AUROC": data}, "auroc", "Low attention as a detector of wrong answers", "AUROC")
    return {
        "hits": in_percent(hits).update_layout(scattermode="group", showlegend=True),
        "focus": in_percent(focus),
        "auroc": level(auroc, 0.5, "chance").update_yaxes(range=[0, 1]).update_layout(height=300),
    }


def _answers_finding(result: Result) -> str:
    data, band = result.data, result.settings["layers"]
    span = range(band[0], band[-1] + 1)
    where = layer_span(span) if list(span) == band else f"layers {', '.join(map(str, band))}"
    first, detector = data.sel(top=1), data.sel(signal="right cell")
    detects = (
        f"Low attention on the right cell detects wrong answers with an AUROC of {in_words(detector, 'auroc')}."
        if np.isfinite(detector["auroc"])
        else "An AUROC needs both right and wrong answers, so there is none."
    )
    return (
        f"In {where}, the most attended cell holds the response in {in_words(first, 'response_hit', '.0%')} of "
        f"questions, and a random cell would in {float(first['response_chance']):.0%}. {detects}"
    )


def loss_figures(result: Result, title: str) -> dict[str, go.Figure]:
    data = result.data.drop_sel(condition="untouched")
    series = {
        label: data[[name, f"{name}_low", f"{name}_high"]].rename(
            {name + end: f"x{end}" for end in ("", "_low", "_high")}
        )
        for name, label in (
            ("drop", "accuracy lost"),
            ("changed", "responses changed"),
            ("displaced", "choices displaced"),
        )
        if name in data
    }
    divergence = bars({"KL": data}, "divergence", "How far the first new token's distribution moves", "KL, nats")
    return {
        "drop": in_percent(bars(series, "x", title, "share")),
        "divergence": divergence.update_layout(height=300),
    }


def loss_finding(result: Result) -> str:
    conditions = by_label(result.data, "condition")
    before = in_words(conditions.pop("untouched"), "accuracy", ".0%")
    drops = "; ".join(f"{name}, {in_words(data, 'drop', '.0%')}" for name, data in conditions.items())
    return f"Untouched, accuracy is {before}. The accuracy lost is: {drops}. {unanswered(result.data)}"


VIEWS = {
    "attention-dynamics": View(
        _dynamics_figures,
        "Each value is a mean over generated tokens. The four segments' shares sum to 1. The template holds the "
        "prompt's first token, where heads rest when they have nothing to read; such attention writes little.",
        _dynamics_finding,
    ),
    "attention-answers": View(
        _answers_figures,
        "A hit means that the right cell is among the most attended ones in the shaded layers. Diamonds show "
        "chance: random cells, or overall accuracy. Twenty cells can be a whole small table, so trust the top 1.",
        _answers_finding,
    ),
    "table-masking": View(
        lambda result: loss_figures(result, f"Masking the table {result.settings['when'].replace('-', ' the ')}"),
        "In one band of layers at a time, no head may attend to the table. A model that is seldom right has "
        "little accuracy to lose, so the changed responses and the divergence are shown too.",
        loss_finding,
    ),
}
