"""Figures of steering a lookup with shift vectors."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import (
    COLOURS,
    ENDS,
    GREY,
    View,
    bars,
    by_label,
    canvas,
    layer_span,
    lines,
)
from cellmech.results.intervals import interval
from cellmech.results.result import Result


def _composition(data: xr.Dataset) -> go.Figure:
    """Draws the effect of each sum of two shifts beside that of the vector fitted for the whole shift."""
    composed = canvas("Sums of two shifts against the directly fitted vector", "shift in columns", "effect", 340)
    for name, prefix, own, x, symbol, colour in (
        ("sum of two", "composed_", data, data["composition_shift"] + 0.1, "circle", COLOURS[0]),
        ("direct", "", data.sel(vector="direct"), data["shift"] - 0.1, "star", COLOURS[1]),
    ):
        value, low, high = (own[f"{prefix}effect{end}"].to_numpy() for end in ENDS)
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
    return composed.update_xaxes(dtick=1)


def _steering_figures(result: Result) -> dict[str, go.Figure]:
    data, alpha = result.data, result.settings["alpha"]
    methods = by_label(data, "vector")
    steered = {name: own for name, own in methods.items() if name != "none"}
    effect = bars(steered, "effect", f"Effect of steering, at alpha {alpha:g}", "effect")
    moved = bars(methods, "moved", "The generated answer moves to the column aimed at", "share of questions")
    by_alpha = lines(data, "alpha_effect", "shift", "The unit vector's effect by alpha", "effect")
    by_alpha.update_xaxes(type="log", tickvals=data["alpha"].to_numpy()).update_layout(legend_title="shift", height=340)
    for figure in (effect, moved):
        figure.update_xaxes(title_text="shift in columns").update_layout(height=340)
    most = float(np.nan_to_num(data["moved_high"]).max())
    moved.update_yaxes(tickformat=".0%", range=[0, max(0.25, most * 1.05)])
    return {
        "effect": effect,
        "moved": moved,
        "composition": _composition(data),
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
    "steering": View(
        _steering_figures,
        "An effect of 1 is as good as asking for the shifted column. Merely spoiling the right answer earns some "
        "effect too, so compare with the random vector and the wrong sum, and look at how many answers move.",
        _steering_finding,
    ),
}
