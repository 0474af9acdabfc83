"""The figure of accuracy with extra delimiters or filler in a row."""

import plotly.graph_objects as go

from cellmech.figures.captions import compared
from cellmech.figures.charts import View, bars, in_words
from cellmech.results.result import Result


def _noise_figures(result: Result) -> dict[str, go.Figure]:
    figure = bars({"accuracy": result.data}, "accuracy", "Accuracy with noise in the target's row", "exact match")
    return {"accuracy": figure.update_yaxes(range=[0, 1.03], tickformat=".0%").update_layout(height=320)}


def _noise_finding(result: Result) -> str:
    none, pipes, filler = (in_words(result.data.isel(condition=at), "accuracy", ".0%") for at in range(3))
    right = result.data["accuracy_by_example"]
    order = compared(right.isel(condition=1, drop=True), right.isel(condition=2, drop=True))
    return (
        f"Accuracy is {none}. Before the target, extra delimiters make it {pipes}, which is {order} the {filler} "
        "with filler."
    )


VIEWS = {
    "noise": View(
        _noise_figures,
        "A model that counts delimiters should be hurt by extra ones before the target, and by nothing else.",
        _noise_finding,
    ),
}
