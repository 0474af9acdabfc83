"""Figures of the coordinate system: query-key interaction, and steering."""

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cellmech.figures.charts import (
    COLOURS,
    DIVERGING,
    GREY,
    View,
    bars,
    canvas,
    heatmap,
    layer_span,
    lines,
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
    return text + " They were chosen on these tables; the verdicts use held-out ones." * (
        not result.provenance["shown"]
    )


def _steering_figures(result: Result) -> dict[str, go.Figure]:
    data, alpha = result.data, result.settings["alpha"]
    methods = {str(method): data.sel(vector=method) for method in data["vector"].to_numpy()}
    steered = {name: own for name, own in methods.items() if name != "none"}
    effect = bars(steered, "effect", f"Effect of steering, at alpha {alpha:g}", "effect")
    moved = bars(methods, "moved", "The generated answer moves to the column aimed at", "share of questions")
    composed = canvas("Sums of two shifts against the directly fitted vector", "shift in columns", "effect", 340)
    for name, prefix, own, x, symbol, colour in (
        ("sum of two", "composed_", data, data["composition_shift"] + 0.1, "circle", COLOURS[0]),
        ("direct", "", methods["direct"], data["shift"] - 0.1, "star", COLOURS[1]),
    ):
        value, low, high = (own[f"{prefix}effect{end}"].to_numpy() for end in ("", "_low", "_high"))
        error = {
            "array": high - value,
            "arrayminus": value - low,
            "color": GREY,
            "thickness": 0.7,
            "width": 0,
        }
        text = data["composition"] if prefix else None
        marker = {"symbol": symbol, "color": colour, "size": 10}
        composed.add_scatter(x=x, y=value, error_y=error, text=text, name=name, mode="markers", marker=marker)
    by_alpha = lines(data, "alpha_effect", "shift", "The unit vector's effect by alpha", "effect")
    by_alpha.update_xaxes(type="log", tickvals=data["alpha"].to_numpy()).update_layout(legend_title="shift", height=340)
    for figure in (effect, moved):
        figure.update_xaxes(title_text="shift in columns").update_layout(height=340)
    most = float(np.nan_to_num(data["moved_high"]).max())
    moved.update_yaxes(tickformat=".0%", range=[0, max(0.25, most * 1.05)])
    return {
        "effect": effect,
        "moved": moved,
        "composition": composed.update_xaxes(dtick=1),
        "alpha": by_alpha,
    }


def _steering_finding(result: Result) -> str:
    data, weight = result.data, result.data["weight"].fillna(0)

    def pooled(method: str) -> str:
        own = data.sel(vector=method)
        effect = interval((own["effect_by_example"] * weight).sum("shift") / weight.sum("shift"), weight.sum("shift"))
        return f"an effect of {effect}, and moves {float(own['moved_by_example'].mean('shift').mean()):.0%} of answers"

    layers = result.settings["layers"]
    return (
        f"Added in {layer_span(range(layers[0], layers[-1] + 1))}, and over all shifts, the unit vector has "
        f"{pooled('unit')}. A random vector of the same norm has {pooled('random')}. "
        f"Of {int(data['with_room'].sum())} steered lookups, "
        f"{int(data['with_gap'].sum())} have a gap large enough for an effect."
    )


VIEWS = {
    "coordinate": View(
        _interaction_figures,
        "A red diagonal means that a query for column j prefers column j's cells. Rotation alone draws one, which "
        "the shuffled panel shows; one that survives with no rotation is not made by RoPE.",
        _interaction_finding,
    ),
    "shift-vectors": View(
        lambda result: {
            "norm": heatmap(result.data, "norm", "distance", "layer", "Length of each shift vector", centred=False)
        },
        "Each vector is the mean difference between headers that many columns apart, not normalised. Differences "
        "along a row telescope, so lengths grow with the distance in any model; only steering tests the geometry.",
        lambda result: f"The vectors were fitted on {result.data.sizes['example']} tables that are never steered.",
    ),
    "steering": View(
        _steering_figures,
        "An effect of 1 is as good as asking for the shifted column. Merely spoiling the right answer earns some "
        "effect too, so compare with the random vector and the wrong sum, and look at how many answers move.",
        _steering_finding,
    ),
}
