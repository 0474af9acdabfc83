"""What masking the table and rerouting its tokens share: a figure and a finding of what was lost."""

import plotly.graph_objects as go

from cellmech.figures.charts import (
    bars,
    by_label,
    in_percent,
    in_words,
)
from cellmech.figures.questions.responses import unanswered
from cellmech.results.result import Result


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
