"""Figures of steering a lookup with shift vectors."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.captions import compared
from cellmech.figures.charts import (
    COLOURS,
    ENDS,
    GREY,
    Caption,
    View,
    bars,
    by_label,
    canvas,
    layer_span,
    lines,
)
from cellmech.results.intervals import interval
from cellmech.results.result import Result

PAPER = "unit in Stage II"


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


def _setting(layers: list[int], alpha: float) -> str:
    """Names the layers and the alpha at which vectors were added."""
    span = range(layers[0], layers[-1] + 1)
    where = layer_span(span) if len(span) == len(layers) else f"layers {', '.join(map(str, layers))}"
    return f"{where} at alpha {alpha:g}"


def _steering_figures(result: Result) -> dict[str, go.Figure]:
    data, setting = result.data, _setting(result.settings["layers"], result.settings["alpha"])
    methods = by_label(data, "vector")
    if PAPER in methods:
        methods["unit, in Stage II at alpha 8"] = methods.pop(PAPER)
    steered = {name: own for name, own in methods.items() if name != "none"}
    effect = bars(steered, "effect", f"Effect of steering in {setting}", "effect")
    moved = bars(methods, "moved", "The generated answer moves to the column aimed at", "share of questions")
    for figure in (effect, moved):
        figure.update_xaxes(title_text="shift in columns").update_layout(height=340)
    most = float(np.nan_to_num(data["moved_high"]).max())
    moved.update_yaxes(tickformat=".0%", range=[0, max(0.25, most * 1.05)])
    figures = {"effect": effect, "moved": moved, "composition": _composition(data)}
    if data.sizes["alpha"] > 1:
        by_alpha = lines(data, "alpha_effect", "shift", "The unit vector's effect by alpha", "effect")
        by_alpha.update_xaxes(type="log", tickvals=data["alpha"].to_numpy())
        figures["alpha"] = by_alpha.update_layout(legend_title="shift", height=340)
    return figures


def _over_shifts(data: xr.Dataset, measure: str, method: str) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Gives each example's mean over the shifts for one kind of vector, and its weight if the measure has one."""
    values = data[f"{measure}_by_example"].sel(vector=method, drop=True)
    if measure != "effect":
        return values.mean("shift"), None
    weight = data["weight"].fillna(0)
    return (values * weight).sum("shift") / weight.sum("shift"), weight.sum("shift")


def _pooled(data: xr.Dataset, method: str) -> str:
    """Says what one kind of vector did, over all shifts."""
    own, effect = data.sel(vector=method), interval(*_over_shifts(data, "effect", method))
    text = f"an effect of {effect}, and moves {float(own['moved_by_example'].mean('shift').mean()):.0%} of answers"
    if "strayed" in own:
        text += f" as aimed and {float(own['strayed_by_example'].mean('shift').mean()):.0%} to a third column"
    return text


def _steering_finding(result: Result) -> str:
    data, settings = result.data, result.settings
    setting = _setting(settings["layers"], settings["alpha"])
    if result.provenance.get("searched"):
        setting += " (chosen on the fitting tables)"
    sentences = [
        f"Added in {setting}, and over all shifts, the unit vector has {_pooled(data, 'unit')}.",
        f"A random vector of the same norm has {_pooled(data, 'random')}.",
    ]
    if settings.get("stage_two"):
        paper = _setting(settings["stage_two"], 8)
        sentences.append(f"In the paper's setting, Stage II ({paper}), the unit vector has {_pooled(data, PAPER)}.")
    sentences.append(
        f"Of {int(data['with_room'].sum())} steered lookups, {int(data['with_gap'].sum())} have a gap large enough "
        "for an effect. The vectors are not normalised."
    )
    return " ".join(sentences)


def _order(data: xr.Dataset, measure: str, method: str, rival: str) -> str:
    """Compares two kinds of vector over all shifts, example by example."""
    (own, weight), (other, _) = (_over_shifts(data, measure, name) for name in (method, rival))
    return compared(own, other, weight)


def _captions(result: Result) -> dict[str, Caption]:
    data = result.data
    by_alpha = [
        f"for {shift:+d}, alpha {own.idxmax('alpha').item():g}"
        for shift in data["shift"].to_numpy()
        if (own := data["alpha_effect"].sel(shift=shift)).notnull().any()
    ]
    return {
        "effect": Caption(
            "Compare the unit vector's bar with the random one's, at each shift.",
            f"Over all shifts, the unit vector's effect is {_order(data, 'effect', 'unit', 'random')} a random one's.",
        ),
        "moved": Caption(
            "This is the stricter test: the model must write the value of the column aimed at.",
            f"The share that the unit vector moves is {_order(data, 'moved', 'unit', 'random')} a random one's.",
        ),
        "composition": Caption(
            "If shifts add up, the circles lie level with the star beside them.",
            f"The effect of a sum is {_order(data, 'effect', 'composed', 'direct')} the direct vector's, and is "
            f"{_order(data, 'effect', 'composed', 'wrong sum')} that of a wrong sum.",
        ),
        "alpha": Caption(
            "Alpha scales the vector. Look for the strength at which each line peaks.",
            f"The highest estimate for each shift is: {'; '.join(by_alpha) or 'none'}.",
        ),
    }


VIEWS = {
    "steering": View(
        _steering_figures,
        "An effect of 1 is as good as asking for the shifted column. Merely spoiling the right answer earns some "
        "effect too, so compare with the random vector and the wrong sum, and look at how many answers move.",
        _steering_finding,
        _captions,
    ),
}
