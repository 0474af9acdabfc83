"""One question's attention, drawn on the table's own grid."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr
from plotly.subplots import make_subplots

from cellmech.figures.charts import COLOURS, Caption, View, canvas, literal
from cellmech.results.result import Result

SHOWN_LAYERS = 6
# Characters that fit across one grid, and the most rows that can still be read.
GRID_CHARACTERS, LEGIBLE_ROWS = 60, 25
# Light enough throughout for dark text.
SHADES = [[0, "#ffffff"], [1, "#f08a3c"]]


def _layers(data: xr.Dataset) -> list[int]:
    """Picks a few evenly spaced layers to draw."""
    return sorted(set(np.linspace(0, data.sizes["layer"] - 1, SHOWN_LAYERS).round().astype(int).tolist()))


def _shortened(text: str, width: int) -> str:
    return literal(text if len(text) <= width else text[: width - 1] + "…")


def _grids(result: Result) -> go.Figure:
    data, layers = result.data, _layers(result.data)
    lines, width = (len(layers) + 1) // 2, GRID_CHARACTERS // data.sizes["column"]
    height = 190 + lines * (45 + 19 * min(data.sizes["row"], LEGIBLE_ROWS))
    titles = [f"layer {layer}" for layer in layers]
    grid = make_subplots(lines, 2, subplot_titles=titles, horizontal_spacing=0.03, vertical_spacing=40 / height)
    figure = canvas("Attention on each cell", height=height, figure=grid).update_annotations(font_size=12)
    texts, legible = data["text"].to_numpy(), width >= 3 and data.sizes["row"] <= LEGIBLE_ROWS
    attention = data["attention"].sel(layer=layers)
    views = {"mean": attention.mean("drawn_step")}
    for step in data["drawn_step"].to_numpy():
        token = _shortened(data["written"].sel(step=step).item(), 10)
        views[f"{step}: {token}"] = attention.sel(drawn_step=step)
    for index, layer in enumerate(layers):
        place = {"row": index // 2 + 1, "col": index % 2 + 1}
        figure.add_heatmap(
            x=data["column"].to_numpy(),
            y=data["row"].to_numpy(),
            z=views["mean"].sel(layer=layer).to_numpy(),
            text=[[_shortened(text, max(2, width)) for text in row] for row in texts],
            texttemplate="%{text}" if legible else "",
            textfont={"size": 10, "color": "#222"},
            customdata=[[_shortened(text, 80) for text in row] for row in texts],
            hovertemplate="%{customdata}: %{z:.2%}<extra></extra>",
            colorscale=SHADES,
            showscale=False,
            xgap=1,
            ygap=1,
            **place,
        )
        if cell := result.provenance["cell"]:
            row, column = cell
            box = {"x0": column - 0.5, "x1": column + 0.5, "y0": row - 0.5, "y1": row + 0.5}
            figure.add_shape(
                type="rect", line={"color": "#111", "width": 2}, fillcolor="rgba(0,0,0,0)", opacity=1, **box, **place
            )
    steps = []
    for label, view in views.items():
        shades = view.to_numpy().astype(float).round(6).tolist()
        steps.append({"label": label, "method": "restyle", "args": [{"z": shades}]})
    slider = {"steps": steps, "currentvalue": {"prefix": "Step and token written: "}, "pad": {"t": 10}}
    figure.update_xaxes(visible=False).update_yaxes(visible=False, autorange="reversed")
    return figure.update_layout(sliders=[slider], plot_bgcolor="#ddd", margin={"l": 20, "t": 70})


def _ratios(result: Result) -> go.Figure:
    data, layers = result.data, _layers(result.data)
    grid = make_subplots(1, len(layers), shared_yaxes=True, subplot_titles=[f"layer {at}" for at in layers])
    figure = canvas("Attention on each segment, step by step", "step", height=300, figure=grid)
    for column, layer in enumerate(layers, start=1):
        for colour, segment in zip(COLOURS, data["segment"].to_numpy(), strict=False):
            figure.add_scatter(
                x=data["step"].to_numpy(),
                y=data["ratio"].sel(layer=layer, segment=segment).to_numpy(),
                text=[literal(token) for token in data["written"].to_numpy()],
                hovertemplate="%{text}: %{y:.1%}",
                name=segment,
                legendgroup=segment,
                showlegend=column == 1,
                mode="lines+markers" if data.sizes["step"] < 12 else "lines",
                line={"color": colour, "width": 2},
                row=1,
                col=column,
            )
    figure.update_annotations(font_size=12).update_layout(margin={"t": 70})
    return figure.update_yaxes(range=[0, 1], tickformat=".0%")


def _finding(result: Result) -> str:
    asked, data = result.provenance, result.data
    return (
        f"Asked “{asked['question']}”, the model said “{data['response'].item().strip()}” "
        f"({data['outcome'].item()}). The answer is “{' | '.join(asked['answers'])}”."
    )


def _captions(result: Result) -> dict[str, Caption]:
    table = result.data["ratio"].sel(segment="table", layer=_layers(result.data)).mean("step")
    look = "Look for the steps at which the table's line jumps: there the model turns to the table."
    shows = (
        f"For this one question, of the layers drawn the table gets most in layer {int(table.idxmax('layer'))}: "
        f"{float(table.max()):.0%} on average."
    )
    return {"steps": Caption(look, shows)}


VIEWS = {
    "attention-case": View(
        lambda result: {"cells": _grids(result), "steps": _ratios(result)},
        "Attention is a mean over heads, and each grid is shaded on its own scale: hover for the amounts. The "
        "answer's cell is boxed. The slider moves through the generated tokens.",
        _finding,
        _captions,
    )
}
