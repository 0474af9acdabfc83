"""What masking the table and rerouting its tokens share: a figure and a finding of what was lost."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.captions import each
from cellmech.figures.charts import (
    ENDS,
    Caption,
    bars,
    by_label,
    in_percent,
    in_words,
)
from cellmech.figures.questions.responses import unanswered
from cellmech.results.result import Result


def loss_figures(result: Result, title: str) -> dict[str, go.Figure]:
    """Draws what each condition costs in accuracy, and how far it moves the first new token's distribution."""
    data = result.data.drop_sel(condition="untouched")
    labels = {"drop": "accuracy lost", "changed": "responses changed", "displaced": "choices displaced"}
    series = {}
    for name, label in labels.items():
        if name in data:
            series[label] = xr.Dataset({"value" + end: data[name + end] for end in ENDS})
    divergence = bars({"KL": data}, "divergence", "How far the first new token's distribution moves", "KL, nats")
    return {
        "drop": in_percent(bars(series, "value", title, "share")),
        "divergence": divergence.update_layout(height=300),
    }


def loss_captions(result: Result) -> dict[str, Caption]:
    """Gives the caption of the divergence."""
    look = "A tall bar means that the prediction changes, whether or not the answer was right before."
    moved = each(result.data.drop_sel(condition="untouched"), "condition", "divergence")
    return {"divergence": Caption(look, f"The divergence is: {moved}.")}


def loss_finding(result: Result) -> str:
    """Says how much accuracy each condition costs."""
    conditions = by_label(result.data, "condition")
    before = in_words(conditions.pop("untouched"), "accuracy", ".0%")
    drops = "; ".join(f"{name}, {in_words(data, 'drop', '.0%')}" for name, data in conditions.items())
    return f"Untouched, accuracy is {before}. The accuracy lost is: {drops}. {unanswered(result.data)}"
