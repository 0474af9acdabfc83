"""Figures of what attention predicts about the answer."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.captions import against_level, each
from cellmech.figures.charts import (
    COLOURS,
    GREY,
    Caption,
    View,
    add_line,
    bars,
    by_label,
    canvas,
    in_percent,
    in_words,
    layer_span,
    level,
    side_by_side,
)
from cellmech.results.intervals import estimate
from cellmech.results.result import Result

_NO_AUROC = "An AUROC needs both right and wrong answers, so there is none."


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
    measures = {label: measure for label, (measure, _) in rows.items()}
    series, chances = {}, {}
    for top, own in by_label(data, "top").items():
        series[f"top {top}"] = side_by_side(own, measures, "case")
        chances[f"top {top}"] = [float(own[chance]) for _, chance in rows.values()]
    hits = bars(series, "value", "The most attended cells against the answers", "share of questions")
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
    if np.isfinite(detector["auroc"]):
        auroc = in_words(detector, "auroc")
        detects = f"Low attention on the right cell detects wrong answers with an AUROC of {auroc}."
    else:
        detects = _NO_AUROC
    return (
        f"In {where}, the most attended cell holds the response in {in_words(first, 'response_hit', '.0%')} of "
        f"questions, and a random cell would in {float(first['response_chance']):.0%}. {detects}"
    )


def _captions(result: Result) -> dict[str, Caption]:
    data = result.data
    lead = xr.Dataset(estimate("lead", data["focus_by_example"] - data["focus_chance_by_example"], share=False))
    auroc = f"The AUROC is: {each(data, 'signal', 'auroc')}."
    return {
        "focus": Caption(
            "Above the dotted line, the right cell gets more attention than its length would earn.",
            f"Its attention {against_level(lead, 'lead', 0, 'that share')}.",
        ),
        "auroc": Caption(
            "A signal warns of wrong answers only if its whole whisker is above the dotted line.",
            auroc if data["auroc"].notnull().any() else _NO_AUROC,
        ),
    }


VIEWS = {
    "attention-answers": View(
        _answers_figures,
        "A hit means that the right cell is among the most attended ones, in the layers that the next chart shades. "
        "Diamonds show chance: random cells, or overall accuracy. Twenty cells can be a whole small table, so trust "
        "the top 1.",
        _answers_finding,
        _captions,
    ),
}
