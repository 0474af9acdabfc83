"""The chart types that all figures are made of, in one style that suits colour-blind readers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.bidi import isolated
from cellmech.results.result import Result

# Okabe and Ito's palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#B8A800")
GREY = "#8a8a8a"
DIVERGING = [[0, "#2166ac"], [0.25, "#92c5de"], [0.5, "#ffffff"], [0.75, "#f4a582"], [1, "#b2182b"]]
SEQUENTIAL = [[0, "#ffffff"], [0.5, "#6baed6"], [1, "#08306b"]]
# What the names of a measure and of its interval's two bounds end in.
ENDS = ("", "_low", "_high")
# The name of the shapes and notes of an illustration beside the charts, which a narrow export leaves out.
ASIDE = "aside"


class Caption(NamedTuple):
    """What to look at in a figure, and what it shows for one result."""

    look: str
    shows: str


@dataclass(frozen=True)
class View:
    """Says how one kind of result is shown: its figures, main one first; how to read them; and one or two sentences
    on what was measured.

    `captions` gives the figures their captions, by name. A main figure with none takes `reading` and `finding`.
    """

    figures: Callable[[Result], dict[str, go.Figure]]
    reading: str
    finding: Callable[[Result], str]
    captions: Callable[[Result], dict[str, Caption]] = lambda result: {}


def literal(text: object) -> str:
    """Escapes text so that plotly shows it as it is, rather than as its own markup, a hover template or TeX."""
    escaped = escape(isolated(str(text)), quote=False)
    return escaped.replace("$", "&#36;").replace("%{", "&#37;{").replace("\n", "\\n")


def canvas(title: str, x: str = "", y: str = "", height: int = 400, figure: go.Figure | None = None) -> go.Figure:
    """Makes a styled empty figure, or puts the same style on a given grid of subplots."""
    figure = go.Figure() if figure is None else figure
    figure.update_layout(
        template="none",
        title={"text": title, "x": 0, "xref": "paper", "font": {"size": 15}},
        font={"family": "system-ui, sans-serif", "size": 12, "color": "#222"},
        height=height,
        margin={"l": 60, "r": 30, "t": 60, "b": 50},
        colorway=COLOURS,
    )
    figure.update_xaxes(title_text=x, automargin=True, showgrid=False, zeroline=False)
    return figure.update_yaxes(title_text=y, automargin=True, gridcolor="#eee", zerolinecolor="#bbb")


def translucent(colour: str, opacity: float) -> str:
    """Turns a colour written as "#rrggbb" into one with the given opacity."""
    red, green, blue = (int(colour[at : at + 2], 16) for at in (1, 3, 5))
    return f"rgba({red},{green},{blue},{opacity})"


def _parts(data: xr.Dataset, measure: str) -> list[xr.DataArray]:
    """Returns a measure and its interval's two bounds, which are NaN if it has none."""
    return [data.get(measure + end, data[measure] * np.nan) for end in ENDS]


def add_line(
    figure: go.Figure,
    data: xr.Dataset,
    measure: str,
    name: str,
    colour: str,
    dash: str = "solid",
    **cell: Any,
) -> None:
    """Draws a measure along its one dimension, in its interval's band. `cell` is a subplot's row and column."""
    value, low, high = (part.to_numpy() for part in _parts(data, measure))
    x, banded = data[data[measure].dims[0]].to_numpy(), np.isfinite(low)
    shown = any(trace.name == name for trace in figure.data)
    band = go.Scatter(
        x=np.r_[x[banded], x[banded][::-1]],
        y=np.r_[high[banded], low[banded][::-1]],
        mode="none",
        fill="toself",
        fillcolor=translucent(colour, 0.15),
        hoverinfo="skip",
        showlegend=False,
        legendgroup=name,
    )
    line = go.Scatter(
        x=x,
        y=value,
        name=name,
        mode="lines+markers" if len(x) < 12 else "lines",
        line={"color": colour, "dash": dash, "width": 2},
        customdata=np.c_[low, high],
        hovertemplate="%{x}: %{y:.3f} [%{customdata[0]:.3f}, %{customdata[1]:.3f}]",
        showlegend=not shown,
        legendgroup=name,
    )
    figure.add_trace(band, **cell).add_trace(line, **cell)


def lines(data: xr.Dataset, measure: str, by: str, title: str, y: str) -> go.Figure:
    """Draws a measure as one line for each label along `by`."""
    (x,) = set(data[measure].dims) - {by}
    figure = canvas(title, str(x).replace("_", " "), y)
    for index, label in enumerate(data[by].to_numpy()):
        add_line(figure, data.sel({by: label}), measure, literal(label), COLOURS[index % len(COLOURS)])
    return figure


def bars(series: Mapping[str, xr.Dataset], measure: str, title: str, y: str) -> go.Figure:
    """Draws grouped bars with their intervals. In each dataset the measure has one dimension."""
    figure = canvas(title, y=y).update_xaxes(type="category").update_layout(showlegend=len(series) > 1)
    for name, data in series.items():
        value, low, high = (part.to_numpy() for part in _parts(data, measure))
        labels = [literal(label) for label in data[data[measure].dims[0]].to_numpy()]
        error = {"array": high - value, "arrayminus": value - low, "color": "#333", "thickness": 1}
        figure.add_bar(x=labels, y=value, name=literal(name), error_y=error, hovertemplate="%{x}: %{y:.3f}")
    return figure


def heatmap(
    data: xr.Dataset,
    measure: str,
    x: str,
    y: str,
    title: str,
    centred: bool = True,
    limit: float | None = None,
) -> go.Figure:
    """Draws a measure over two dimensions. Hovering shows each cell's interval, and missing cells are grey."""
    value, low, high = (part.transpose(y, x).to_numpy() for part in _parts(data, measure))
    limit = limit or float(np.abs(np.nan_to_num(value)).max()) or 1.0
    names = x.replace("_", " "), y.replace("_", " ")
    interval = ""
    if f"{measure}_low" in data:
        interval = " [%{customdata[0]:.3f}, %{customdata[1]:.3f}]"
    figure = canvas(title, *names, height=int(np.clip(170 + 15 * len(value), 320, 700)))
    figure.add_heatmap(
        x=data[x].to_numpy(),
        y=data[y].to_numpy(),
        z=value,
        customdata=np.stack([low, high], axis=-1).astype(np.float32),
        zmin=-limit if centred else 0,
        zmax=limit,
        colorscale=DIVERGING if centred else SEQUENTIAL,
        colorbar={"thickness": 12, "outlinewidth": 0},
        xgap=1,
        ygap=1,
        hoverongaps=False,
        hovertemplate=f"{names[1]} %{{y}}, {names[0]} %{{x}}: %{{z:.3f}}{interval}<extra></extra>",
    )
    for update, axis in ((figure.update_xaxes, x), (figure.update_yaxes, y)):
        if data.sizes[axis] <= 40:
            update(tickvals=data[axis].to_numpy())
    return figure.update_layout(plot_bgcolor="#e4e4e4").update_yaxes(showgrid=False, zeroline=False)


def box_heads(figure: go.Figure, heads: Iterable[tuple[int, int]]) -> go.Figure:
    """Outlines some heads on a layer x head map."""
    line = {"color": "#111", "width": 1.5}
    boxes = []
    for layer, head in heads:
        corners = {"x0": head - 0.5, "x1": head + 0.5, "y0": layer - 0.5, "y1": layer + 0.5}
        boxes.append({"type": "rect", **corners, "line": line})
    return figure.update_layout(shapes=[*figure.layout.shapes, *boxes])


def in_words(data: xr.Dataset, measure: str, style: str = ".2f") -> str:
    """Writes one cell of a measure as text, with its interval where it has one."""
    value, low, high = map(float, _parts(data, measure))
    if low < high:
        return f"{value:{style}} ({low:{style}} to {high:{style}})"
    return f"{value:{style}}"


def layer_span(layers: range) -> str:
    """Names a range of layers in words."""
    if not layers:
        return "no layer"
    if len(layers) == 1:
        return f"layer {layers[0]}"
    return f"layers {layers[0]}–{layers[-1]}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listing(items: Sequence[object]) -> str:
    """Joins items as a sentence does: "a, b and c"."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def by_label(data: xr.Dataset, dim: str) -> dict[str, xr.Dataset]:
    """Splits the data along a dimension, into one dataset for each label."""
    return {str(label): data.sel({dim: label}) for label in data[dim].to_numpy()}


def side_by_side(data: xr.Dataset, measures: Mapping[str, str], dim: str) -> xr.Dataset:
    """Lines up single-number measures along `dim` as one measure, "value". `measures` maps labels to their names."""
    variables = {}
    for end in ENDS:
        variables["value" + end] = (dim, [float(data[name + end]) for name in measures.values()])
    return xr.Dataset(variables, {dim: list(measures)})


def highlight_chosen(figure: go.Figure) -> go.Figure:
    """Colours the bars of the chosen heads, and greys those of the random sets."""
    return figure.update_traces(marker_color="#bbb").update_traces(marker_color=COLOURS[1], selector={"name": "chosen"})


def level(figure: go.Figure, y: float, text: str) -> go.Figure:
    """Adds a labelled horizontal line to compare with."""
    line = {"color": GREY, "dash": "dot", "width": 1.5}
    return figure.add_hline(
        y, line=line, annotation_text=text, annotation_position="top left", annotation_bgcolor="rgba(255,255,255,0.8)"
    )


def in_percent(figure: go.Figure) -> go.Figure:
    """Labels the y axis in percent, and makes it reach zero."""
    return figure.update_yaxes(tickformat=".1~%", rangemode="tozero")
