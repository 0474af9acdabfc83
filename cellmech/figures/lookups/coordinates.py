"""Figures of the coordinate heads' query-key interaction."""

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cellmech.figures.charts import (
    DIVERGING,
    View,
    canvas,
)
from cellmech.figures.rankings import family, head_map
from cellmech.results.intervals import interval
from cellmech.results.result import Head, Ranking, Result


def _shown(result: Result) -> list[Head]:
    return [Head(*head) for head in result.provenance["shown"] or family(result)]


def _interaction_figures(result: Result) -> dict[str, go.Figure]:
    assert isinstance(result, Ranking)
    heads = _shown(result)
    mean = result.at(heads)["interaction"].mean("rank", skipna=False)
    # A softmax ignores whatever is added to a whole row.
    mean = mean - mean.mean("cell_column")
    limit = float(abs(mean).max()) or 1.0
    grid = make_subplots(
        1, 3, shared_yaxes=True, subplot_titles=["with RoPE (Eq. 5)", "no rotation", "labels shuffled"]
    )
    which = "given" if result.provenance["shown"] else "best"
    figure = canvas(
        f"Query-key scores of the {len(heads)} {which} heads, less each row's mean",
        "column of the cells",
        figure=grid,
    )
    for column, values in enumerate(mean, start=1):
        axes = {"x": values["cell_column"], "y": values["asked_column"], "z": values}
        hover = "asked %{y}, cells of %{x}: %{z:.2f}<extra></extra>"
        figure.add_heatmap(**axes, coloraxis="coloraxis", hovertemplate=hover, xgap=1, ygap=1, row=1, col=column)
    colours = {
        "colorscale": DIVERGING,
        "cmin": -limit,
        "cmax": limit,
        "colorbar": {"thickness": 12, "outlinewidth": 0},
    }
    figure.update_layout(coloraxis=colours, plot_bgcolor="#e4e4e4", height=360, margin={"t": 80}).update_annotations(
        font_size=12
    )
    figure.update_xaxes(dtick=1).update_yaxes(dtick=1, autorange="reversed", showgrid=False)
    figure.update_yaxes(title_text="column asked for", col=1)
    return {"interaction": figure, "contrast": head_map(result, "Diagonal contrast of each head")}


def _interaction_finding(result: Result) -> str:
    assert isinstance(result, Ranking)
    data = result.at(_shown(result))
    rotated, still, shuffled = (
        interval(data[f"{name}contrast_by_example"].mean("rank"), data["weight"])
        for name in ("", "unrotated_", "shuffled_")
    )
    text = f"These heads' diagonal contrast is {rotated}; unrotated {still}, and with shuffled labels {shuffled}."
    if not result.provenance["shown"]:
        text += " They were chosen on these tables; the verdicts use held-out ones."
    return text


VIEWS = {
    "coordinate": View(
        _interaction_figures,
        "A red diagonal means that a query for column j prefers column j's cells. Rotation alone draws one, which "
        "the shuffled panel shows; one that survives with no rotation is not made by RoPE.",
        _interaction_finding,
    ),
}
