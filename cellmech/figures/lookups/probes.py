"""Figures of the probes that read a row or column index."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr
from plotly.subplots import make_subplots

from cellmech.figures.captions import extreme
from cellmech.figures.charts import COLOURS, GREY, Caption, View, add_line, by_label, canvas, in_words
from cellmech.results.result import Result

_AXES = ("column", "row")
_TOKENS = {"delimiter": COLOURS[0], "cell": COLOURS[1]}


def _r2_figure(data: xr.Dataset, target: str, title: str) -> go.Figure:
    grid = make_subplots(1, 2, shared_yaxes=True, subplot_titles=_AXES, horizontal_spacing=0.05)
    figure = canvas(title, "layer", height=340, figure=grid).update_annotations(font_size=12)
    ends = data["layer"].to_numpy()[[0, -1]]

    def level(value: xr.DataArray, name: str, colour: str, dash: str, column: int) -> None:
        line = {"color": colour, "dash": dash, "width": 1.2}
        first = all(trace.name != name for trace in figure.data)
        style = {"mode": "lines", "line": line, "name": name, "legendgroup": name, "showlegend": first}
        figure.add_scatter(x=ends, y=[float(value)] * 2, row=1, col=column, **style)

    for column, axis in enumerate(_AXES, start=1):
        for token, colour in _TOKENS.items():
            own = data.sel(axis=axis, token=token, target=target)
            add_line(figure, own, "r2", f"{token}s", colour, row=1, col=column)
            level(own["position_r2"], f"position alone, {token}s", colour, "dot", column)
        if target == "index":
            shuffled = data.sel(axis=axis, token="delimiter", target="shuffled")
            add_line(figure, shuffled, "r2", "shuffled labels", GREY, row=1, col=column)
    if target == "fraction":
        level(data["row_cap"].sel(token="cell"), "cap without the row count", "#222222", "dash", 2)
    return figure.update_yaxes(range=[-0.3, 1.03]).update_yaxes(title_text="held-out R²", col=1)


def _series_figure(predicted: xr.DataArray) -> go.Figure:
    """Draws what the probes read at the middle layer along one table, cell by cell in reading order."""
    layer = predicted.sizes["layer"] // 2
    grid = make_subplots(1, 2, subplot_titles=[f"{axis} index" for axis in _AXES])
    figure = canvas(
        f"What the probes read along one unseen table, at layer {layer}",
        "cell, in reading order",
        height=300,
        figure=grid,
    )
    for column, axis in enumerate(_AXES, start=1):
        own = predicted.sel(axis=axis, layer=layer)
        truth = own[axis].broadcast_like(own).transpose("row", "column")
        for name, values, colour in (("true", truth, COLOURS[4]), ("read", own, COLOURS[0])):
            style = {"name": name, "line_color": colour, "showlegend": column == 1, "legendgroup": name}
            figure.add_scatter(y=np.ravel(values), mode="lines", row=1, col=column, **style)
    return figure.update_annotations(font_size=12)


def _probe_figures(result: Result) -> dict[str, go.Figure]:
    return {
        "r2": _r2_figure(result.data, "index", "Probes for the raw index"),
        "fraction": _r2_figure(result.data, "fraction", "Probes for the index as a fraction of the table (Eq. 8)"),
        "series": _series_figure(result.data["predicted"]),
    }


def _probe_finding(result: Result) -> str:
    layer = result.data.sizes["layer"] // 2
    data = result.data.sel(target="index", layer=layer)
    found = []
    for axis in _AXES:
        delimiter = in_words(data.sel(axis=axis, token="delimiter"), "r2")
        cell = in_words(data.sel(axis=axis, token="cell"), "r2")
        found.append(f"the {axis} with R² {delimiter} at delimiters and {cell} at cells")
    return f"At layer {layer}, probes fitted on {result.settings['fitted_on']} tables read {', and '.join(found)}."


def _reading_figures(result: Result) -> dict[str, go.Figure]:
    return {token: _series_figure(own["predicted"]) for token, own in by_label(result.data, "token").items()}


def _fraction_in_words(data: xr.Dataset) -> str:
    cells = data.sel(token="cell", target="fraction")
    best = [f"for the {axis} is {extreme(cells.sel(axis=axis), 'r2')}" for axis in _AXES]
    return f"At cells, the highest R² {', and '.join(best)}. The row's cap is {float(cells['row_cap']):.2f}."


def _series_in_words(predicted: xr.DataArray) -> str:
    middle, errors = predicted.isel(layer=predicted.sizes["layer"] // 2), []
    for axis in _AXES:
        own = middle.sel(axis=axis)
        errors.append(f"the {axis} by {float(abs(own - own[axis]).mean()):.2f}")
    return f"In this one table, the reading misses {' and '.join(errors)} on average, where 1 is a whole step."


def _captions(result: Result) -> dict[str, Caption]:
    return {
        "fraction": Caption(
            "Compare the row's lines with the dashed cap. A token cannot know how many rows are still to come, so "
            "the row's fraction is harder to read than its index.",
            _fraction_in_words(result.data),
        ),
        "series": Caption(
            "The read line should follow the true one: a sawtooth for the column, and a staircase for the row.",
            _series_in_words(result.data["predicted"]),
        ),
    }


VIEWS = {
    "probes": View(
        _probe_figures,
        "An R² of 1 is a perfect reading. A probe shows counting only where it beats the dotted line, which sees "
        "nothing but the token's position. With few tables, the fixed penalty is too weak for late layers' large "
        "activations, and R² falls there.",
        _probe_finding,
        _captions,
    ),
    "probe-reading": View(
        _reading_figures,
        "Where the read index leaves the true one, the model has lost count.",
        lambda result: "",
    ),
}
