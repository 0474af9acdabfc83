"""A circuit of nodes as a graph: regions across, layers upwards, and the logits on top."""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, cycle
from textwrap import wrap

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import COLOURS, GREY, canvas, in_words, literal
from cellmech.results.nodes import LOGITS, Node, circuit_nodes
from cellmech.results.result import Result

_PORTS = {
    "q": ("into a query", COLOURS[0]),
    "k": ("into a key", COLOURS[1]),
    "v": ("into a value", COLOURS[2]),
    LOGITS: ("to the logits", COLOURS[6]),
}
# Heights are in pixels. A layer with no named node is low, so that a deep model fits on a screen.
_ROW, _LOW_ROW, _BOX = 42, 15, 18
# Widths are in units of one named node. This is that of a count of unnamed ones.
_COUNT = 0.55
# A box's ports lie this share of the figure's width apart.
_PORT_GAP = 0.012
# A lane with named nodes in more layers than this is widened, so that its edges do not all run up one line.
_MOST_STACKED, _SPARE = 4, 3
_MOST_LEVEL_LABELS = 6
_LEAST_DRAWN = 0.01

Point = tuple[float, float]


@dataclass(frozen=True)
class _Layout:
    """This holds a lane's bounds for each region that has a node, each layer's height, and the named nodes' centres."""

    lanes: dict[int, tuple[float, float]]
    heights: list[float]
    centres: dict[str, Point]

    @property
    def width(self) -> float:
        return max(right for _, right in self.lanes.values())


def _lay_out(result: Result, named: list[Node], others: Counter[tuple[int, int]]) -> _Layout:
    layers, busy = range(result.provenance["model"]["layers"]), {node.layer for node in named}
    rows = [_ROW if layer in busy else _LOW_ROW for layer in layers] + [_ROW]
    heights = [top - row / 2 for top, row in zip(accumulate(rows), rows, strict=True)]
    lanes, centres, left = {}, {}, 0.0
    for region, _ in sorted(result.provenance["regions"]):
        cells = [sorted(node for node in named if (node.layer, node.region) == (layer, region)) for layer in layers]
        spare = _SPARE if sum(map(bool, cells)) > _MOST_STACKED else 0
        room, counted = max(map(len, cells)) + spare, any(others[layer, region] for layer in layers)
        for node, across in _side_by_side(cells, room if spare else 0):
            centres[str(node)] = left + room / 2 + across, heights[node.layer]
        if width := room + _COUNT * counted:
            lanes[region], left = (left, left + width), left + width
    # The logits read the last token, so they stand above the last lane.
    centres[LOGITS] = sum(max(lanes.values())) / 2, heights[-1]
    return _Layout(lanes, heights, centres)


def _side_by_side(cells: list[list[Node]], room: int) -> list[tuple[Node, float]]:
    """Gives each node its distance from the middle of its lane. Cells are staggered within any `room` to spare."""
    placed = []
    for cell, side in zip(filter(None, cells), cycle((0.3, -1, 1, -0.3, 0.7, -0.7))):
        middle = side * max(0, room - len(cell)) / 2
        placed += [(node, middle + place - (len(cell) - 1) / 2) for place, node in enumerate(cell)]
    return placed


def _add_lanes(figure: go.Figure, result: Result, layout: _Layout) -> None:
    for number, (left, right) in enumerate(layout.lanes.values()):
        shade = "#f1f1f1" if number % 2 else "#fafafa"
        figure.add_shape(x0=left, x1=right, y0=0, y1=1, yref="paper", fillcolor=shade, line_width=0, layer="below")
    names, level = dict(result.provenance["regions"]), len(layout.lanes) <= _MOST_LEVEL_LABELS
    labels = [f"{number} · {literal(names[number])}" for number in layout.lanes]
    figure.update_xaxes(
        tickvals=[(left + right) / 2 for left, right in layout.lanes.values()],
        ticktext=["<br>".join(wrap(label, 16, break_long_words=False)) for label in labels] if level else labels,
        tickangle=0 if level else -35,
        ticklabeloverflow="allow",
        range=[0, layout.width],
    )
    layers = layout.heights[:-1]
    figure.update_yaxes(tickvals=layers, ticktext=list(range(len(layers))), range=[0, layout.heights[-1] + _ROW / 2])
    figure.update_yaxes(showgrid=False, zeroline=False, tickfont_size=10)


def _add_counts(figure: go.Figure, layout: _Layout, others: Counter[tuple[int, int]]) -> None:
    figure.add_scatter(
        x=[layout.lanes[region][1] - _COUNT / 2 for _, region in others],
        y=[layout.heights[layer] for layer, _ in others],
        text=[f"+{count}" for count in others.values()],
        mode="text",
        textfont={"color": GREY, "size": 10},
        hoverinfo="skip",
        showlegend=False,
    )


def _curve(layout: _Layout, start: Point, end: Point, port: str) -> tuple[np.ndarray, np.ndarray]:
    """Traces a Bézier curve from the top of one box to the bottom of another, where each port has its own place.

    An edge that rises straight past another node is bowed, so that it does not seem to pass through it.
    """
    side = {"q": -1, "k": 0, "v": 1, LOGITS: 0}[port]
    x0, y0 = start[0], start[1] + _BOX / 2
    x1, y1 = end[0] + side * _PORT_GAP * layout.width, end[1] - _BOX / 2
    rise, bow = y1 - y0, 0.0
    if abs(start[0] - end[0]) < 0.75 and any(y0 < y < y1 and abs(x - x0) < 0.25 for x, y in layout.centres.values()):
        bow = (side or 1) * min(0.65, 0.45 + rise / 1000)
    controls = np.array([(x0, y0), (x0 + bow, y0 + rise / 2), (x1 + bow, y1 - rise / 2), (x1, y1)])
    t = np.linspace(0, 1, 25)[:, None]
    points = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]) @ controls
    return points[:, 0].round(3), points[:, 1].round(1)


def drawn_edges(result: Result) -> list[xr.Dataset]:
    """Lists the edges that are large enough to see and whose interval excludes 0, the strongest first."""
    edges = [result.data.isel(edge=number) for number in range(result.data.sizes.get("edge", 0))]
    shown = [edge for edge in edges if edge["edge_effect_low"] * edge["edge_effect_high"] > 0]
    return [edge for edge in shown if abs(edge["edge_effect"]) >= _LEAST_DRAWN]


def _add_edge(figure: go.Figure, layout: _Layout, edge: xr.Dataset, strongest: float) -> None:
    sender, receiver, port = (str(edge[name].item()) for name in ("sender", "receiver", "port"))
    (label, colour), effect = _PORTS[port], float(edge["edge_effect"])
    x, y = _curve(layout, layout.centres[sender], layout.centres[receiver], port)
    width = 0.8 + 3.7 * abs(effect) / strongest
    sizes = [0] * (len(x) - 1) + [6 + width]
    figure.add_scatter(
        x=x,
        y=y,
        mode="lines+markers",
        line={"color": colour, "width": width, "dash": "solid" if effect > 0 else "dot"},
        marker={"symbol": "arrow", "angleref": "previous", "size": sizes, "opacity": 1, "line": {"width": 0}},
        opacity=0.85,
        legendgroup=port,
        showlegend=False,
        hovertemplate=f"{sender} → {receiver}, {label}: {in_words(edge, 'edge_effect')}<extra></extra>",
    )


def _add_legend(figure: go.Figure, edges: list[xr.Dataset]) -> None:
    used = {edge["port"].item() for edge in edges}
    keys = {port: (label, {"color": colour}) for port, (label, colour) in _PORTS.items() if port in used}
    if any(edge["edge_effect"] < 0 for edge in edges):
        keys["against"] = "against the answer", {"color": GREY, "dash": "dot"}
    for group, (label, line) in keys.items():
        figure.add_scatter(x=[None], y=[None], mode="lines", line=line, name=label, legendgroup=group)
    figure.update_layout(showlegend=True, legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"})


def _add_box(figure: go.Figure, centre: Point, text: str, hover: str | None = None) -> None:
    style = {"bgcolor": "white", "bordercolor": "#222", "borderpad": 1, "font_size": 10, "showarrow": False}
    figure.add_annotation(x=centre[0], y=centre[1], text=text, hovertext=hover, **style)


def circuit_graph(result: Result) -> go.Figure:
    """Draws the most influential nodes by name with the edges among them, and counts the others in each place."""
    nodes = circuit_nodes(result)
    named = nodes[: result.settings["top"]]
    others = Counter((node.layer, node.region) for node in nodes[len(named) :])
    layout, edges = _lay_out(result, named, others), drawn_edges(result)
    title = f"The circuit's {len(nodes)} nodes and their strongest edges"
    if others:
        title = f"The {len(named)} most influential of the circuit's {len(nodes)} nodes; grey numbers count the rest"
    if not edges:
        title += "<br><sup>No edge is drawn, since none is shown to differ from 0 on the held-out pairs</sup>"
    figure = canvas(title, y="layer", height=int(layout.heights[-1]) + 220)
    _add_lanes(figure, result, layout)
    _add_counts(figure, layout, others)
    for edge in reversed(edges):
        _add_edge(figure, layout, edge, abs(float(edges[0]["edge_effect"])))
    _add_legend(figure, edges)
    for node in named:
        own = result.data.sel(node=str(node))
        hover = f"{node} {literal(own['families'].item())}<br>necessity {in_words(own, 'necessity')}"
        _add_box(figure, layout.centres[str(node)], f"L{node.layer}H{node.head}", hover)
    _add_box(figure, layout.centres[LOGITS], f"<b>{LOGITS}</b>")
    return figure.update_layout(margin={"t": 80}, hovermode="closest")
