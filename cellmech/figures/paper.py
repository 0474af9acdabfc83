"""Laying a figure out again for print, where it is narrow and nothing can be pointed at."""

import math
import re
import textwrap
import warnings
from itertools import combinations
from typing import Any

import numpy as np
import plotly.graph_objects as go

from cellmech.errors import CellmechWarning
from cellmech.figures.charts import ASIDE

# At this many layout pixels to the inch, labels of 12 pixels print at 7.2 points, and the smallest at 6.
_PIXELS_PER_INCH = 120
_LABEL, _SMALLEST, _TITLE = 12, 10, 13
_FAMILY = "Helvetica, Arial, 'Liberation Sans', sans-serif"
_LETTER, _LINE = 0.52, 1.3  # A letter's usual width and a line's height, in font sizes.
_CAPITAL = 0.4  # How much wider a capital is, in letters.
_EDGE, _AXIS, _COLOUR_BAR = 6, 50, 56
_NARROW = 600
_LONGEST_NAME = 36
_LEAST_POINTS = 5  # What journals ask of a figure's text.
_TAG = re.compile(r"<[^>]*>")


def for_paper(figure: go.Figure, inches: float) -> go.Figure:
    """Returns a copy that fits a width. Its text keeps its size, and is wrapped, thinned or moved to make room."""
    figure, width = go.Figure(figure), _width(figure, inches)
    layout = figure.layout
    layout.sliders, layout.updatemenus = (), ()
    if width < _NARROW:
        _drop_aside(figure)
    bars = _colour_bars(figure)
    plot = width - _AXIS - _EDGE - _COLOUR_BAR * len(bars)
    for index, bar in enumerate(bars):
        bar.update(x=1 + index * _COLOUR_BAR / plot, xpad=4, ypad=0, thickness=8)
    top = _fit_title(figure, width) + _fit_annotations(figure, plot)
    height, left = _height(figure, width), _AXIS if _has_axes(figure) else _EDGE
    if rows := _fit_rows(figure, width):
        left, height = max(left, round(rows[0]) + 3 * _EDGE), max(height, rows[1])
        plot += _AXIS - left
    bottom = _fit_ticks(figure, plot, height)
    _fit_cell_text(figure, plot, height)
    return figure.update_layout(
        width=width,
        height=round(top + height + bottom + _fit_legend(figure, width)),
        font={"family": _FAMILY, "size": _LABEL},
        margin={"l": left, "r": 2 * _EDGE, "t": top, "b": bottom},
    )


def _boxes(figure: go.Figure) -> list[Any]:
    """Lists the boxed names of a graph, which can be neither wrapped nor moved."""
    return [note for note in figure.layout.annotations if note.bordercolor and figure.layout.xaxis.range]


def _width(figure: go.Figure, inches: float) -> int:
    """Chooses the width to lay out at, in pixels. A graph that needs more is laid out wider, and prints smaller."""
    width = inches * _PIXELS_PER_INCH
    for one, other in combinations(_boxes(figure), 2):
        if one.y == other.y and one.x != other.x:
            apart = abs(one.x - other.x) / np.ptp(figure.layout.xaxis.range)
            width = max(width, (_length(one.text) + _length(other.text) + _EDGE) / 2 / apart + _AXIS + 2 * _EDGE)
    if (points := 72 * _SMALLEST * inches / width) < _LEAST_POINTS:
        warnings.warn(
            f"A graph's names print at {points:.1f} points. For {_LEAST_POINTS}, export it with a width of "
            f"{math.ceil(10 * inches * _LEAST_POINTS / points) / 10:g} inches or more.",
            CellmechWarning,
            stacklevel=2,
        )
    return round(width)


def _height(figure: go.Figure, width: int) -> float:
    """Chooses the height of the panels, which shrinks with the width unless they hold lines of text."""
    usual = (figure.layout.height or 400) - 110
    if _boxes(figure) or any(trace.type == "heatmap" and trace.text is not None for trace in figure.data):
        return usual
    return min(usual, max(0.9 * usual * width / _NARROW, 150))


def _length(text: object, size: float = _LABEL) -> float:
    """Estimates the width of a text's longest line, in pixels."""
    lines = [re.sub(r"&#?\w+;", "x", _TAG.sub("", line)) for line in str(text).split("<br>")]
    return _LETTER * size * max(len(line) + _CAPITAL * sum(map(str.isupper, line)) for line in lines)


def _wrapped(text: str, pixels: float, size: float = _LABEL) -> str:
    """Breaks a text at spaces where it is wider than `pixels`. No word is cut, so neither is an escape."""
    if _length(text, size) <= pixels:
        return text
    letters = max(1, int(pixels / (_LETTER * size)))
    # A line that opens with a tag is a subtitle, and stays apart.
    parts = [part.replace("<br>", " ") for part in re.split("<br>(?=<)", text)]
    return "<br>".join(
        line for part in parts for line in textwrap.wrap(part, letters, break_long_words=False, break_on_hyphens=False)
    )


def _depth(text: str, size: float = _LABEL) -> float:
    return _LINE * size * (text.count("<br>") + 1)


def _share(axis: Any) -> float:
    start, end = axis.domain or (0, 1)
    return end - start


def _axis(figure: go.Figure, trace: Any, letter: str) -> Any:
    return figure.layout[f"{letter}axis{(trace[f'{letter}axis'] or letter)[1:]}"]


def _has_axes(figure: go.Figure) -> bool:
    return any("yaxis" in trace and _axis(figure, trace, "y").visible is not False for trace in figure.data)


def _values(figure: go.Figure, axis: Any, letter: str) -> list[Any]:
    """Lists the distinct values that are drawn along an axis."""
    traces = [trace for trace in figure.data if f"{letter}axis" in trace and _axis(figure, trace, letter) is axis]
    return list(dict.fromkeys(value for trace in traces if trace[letter] is not None for value in trace[letter]))


def _names(figure: go.Figure, axis: Any, letter: str) -> list[str]:
    """Lists an axis's labels if they are words, and then asks for every one, where plotly would skip some."""
    values = _values(figure, axis, letter) if axis.tickvals is None else list(axis.tickvals)
    labels = values if axis.ticktext is None else axis.ticktext
    if not any(isinstance(label, str) and not label.isdecimal() for label in labels):
        return []
    axis.tickvals = values
    return [str(label) for label in labels]


def _drop_aside(figure: go.Figure) -> None:
    """Leaves out an illustration that stands beside the charts, and gives them its room."""
    layout = figure.layout
    if any(note.name == ASIDE for note in layout.annotations):
        layout.annotations = [note for note in layout.annotations if note.name != ASIDE]
        layout.shapes = [shape for shape in layout.shapes if shape.name != ASIDE]
        figure.update_xaxes(domain=[0, 1])


def _colour_bars(figure: go.Figure) -> list[Any]:
    maps = [trace for trace in figure.data if trace.type == "heatmap"]
    shared = [figure.layout[name] for name in dict.fromkeys(trace.coloraxis for trace in maps) if name]
    owners = [*shared, *(trace for trace in maps if not trace.coloraxis)]
    return [owner.colorbar for owner in owners if owner.showscale is not False]


def _fit_title(figure: go.Figure, width: int) -> float:
    """Wraps the title, and returns the height that it needs."""
    text = _wrapped(figure.layout.title.text or "", width - 2 * _EDGE, _TITLE)
    # plotly hangs a title of several lines from its first baseline.
    pad = {"t": _EDGE + (0.7 * _TITLE if "<br>" in text else 0), "l": _EDGE}
    place = {"x": 0, "xref": "container", "xanchor": "left", "y": 1, "yref": "container", "yanchor": "top"}
    figure.update_layout(title={"text": text, "font_size": _TITLE, "pad": pad, **place})
    return _depth(text, _TITLE) + 2 * _EDGE


def _fit_annotations(figure: go.Figure, plot: float) -> float:
    """Wraps the notes to a panel's width, and returns the height of those that stand above the panels."""
    panel, above = plot * min(map(_share, figure.select_xaxes())), 0.0
    for note in figure.layout.annotations:
        size = min(max(note.font.size or _LABEL, _SMALLEST), _LABEL)
        note.update(text=_wrapped(note.text or "", panel, size), font_size=size)
        if note.yref == "paper" and note.yanchor == "bottom" and note.y > 0.99:
            above = max(above, _depth(note.text, size) + _EDGE)
    return above


def _fit_rows(figure: go.Figure, width: int) -> tuple[float, float] | None:
    """Wraps the names of the rows, if they have names, and returns their width and height."""
    axis = figure.layout.yaxis
    if not (names := _names(figure, axis, "y")):
        return None
    size = _LABEL if max(map(_length, names)) < width / 4 and len(names) < 16 else _SMALLEST
    axis.update(ticktext=[_wrapped(name, 0.55 * width, size) for name in names], tickfont_size=size)
    longest, deepest = (max(measure(name, size) for name in axis.ticktext) for measure in (_length, _depth))
    return min(longest, 0.6 * width), deepest * len(names)


def _fit_ticks(figure: go.Figure, plot: float, height: float) -> float:
    """Keeps the axes' labels apart, and returns the height that they need below the panels."""
    for axis in figure.select_yaxes():
        room = height * _share(axis)
        title = _wrapped(axis.title.text or "", room + 40)
        axis.title.update(text=title, font_size=_LABEL, standoff=_LABEL if "<br>" in title else 4)
        if not _names(figure, axis, "y"):
            _thin(axis, len(_values(figure, axis, "y")), room / (_LINE * _LABEL))
    below = float(_EDGE)
    for axis in figure.select_xaxes(lambda axis: axis.visible is not False):
        room, count = plot * _share(axis), len(_values(figure, axis, "x"))
        axis.title.update(text=_wrapped(axis.title.text or "", room), font_size=_LABEL, standoff=4)
        if names := _names(figure, axis, "x"):
            depth = _fit_names(axis, names, room)
        else:
            _thin(axis, count, room / (1.8 * _length(count)))
            axis.tickangle, depth = 0, _LINE * _LABEL
        below = max(below, depth + 2 * _EDGE + (_depth(axis.title.text) if axis.title.text else 0))
    return below


def _thin(axis: Any, count: int, most: float) -> None:
    """Labels every few of an axis's `count` places, where it would label more than fit."""
    if axis.tickvals is not None:
        step = max(1, math.ceil(len(axis.tickvals) / most))
        axis.tickvals = axis.tickvals[::step]
        axis.ticktext = None if axis.ticktext is None else axis.ticktext[::step]
    elif axis.type == "category" or (axis.type != "log" and isinstance(axis.dtick, int)):
        axis.dtick = max(axis.dtick or 1, math.ceil(count / most))


def _fit_names(axis: Any, names: list[str], room: float) -> float:
    """Wraps the names along an axis, or else turns them, and returns their height."""
    slot = room / len(names)
    if axis.range and len(names) > 1 and not isinstance(axis.tickvals[0], str):
        slot = room * np.diff(axis.tickvals).min() / np.ptp(axis.range)
    for size in (_LABEL, _SMALLEST):
        wrapped = [_wrapped(name, slot - 2, size) for name in names]
        if all(_length(name, size) <= slot and name.count("<br>") < 4 for name in wrapped):
            axis.update(ticktext=wrapped, tickangle=0, tickfont_size=size)
            return max(_depth(name, size) for name in wrapped)
    turned = [_shortened(name.replace("<br>", " "), _LONGEST_NAME) for name in names]
    axis.update(ticktext=turned, tickangle=-90, tickfont_size=_SMALLEST)
    _thin(axis, len(names), room / (_SMALLEST + 1))
    return max(_length(name, _SMALLEST) for name in axis.ticktext)


def _fit_cell_text(figure: go.Figure, plot: float, height: float) -> None:
    """Shortens the text in a map's squares to their width. Numbers that do not fit are left to the colours."""
    for trace in figure.select_traces(lambda trace: trace.type == "heatmap" and bool(trace.texttemplate)):
        rows, columns = np.shape(trace.z)
        letters = int(plot * _share(_axis(figure, trace, "x")) / columns / (_LETTER * _SMALLEST))
        lines = int(height * _share(_axis(figure, trace, "y")) / rows / _SMALLEST / 1.1)
        trace.textfont.size = _SMALLEST
        if not lines or letters < (5 if trace.text is None else 2):
            trace.texttemplate = ""
        elif trace.text is not None:
            trace.text = [[_cell_text(str(text).strip(), letters, lines) for text in row] for row in trace.text]


def _cell_text(text: str, letters: int, lines: int) -> str:
    wrapped = textwrap.wrap(text, letters, break_long_words=False)
    kept = wrapped if len(wrapped) <= lines else [*wrapped[: lines - 1], " ".join(wrapped[lines - 1 :])]
    return "<br>".join(_shortened(line, letters) for line in kept)


def _shortened(text: str, letters: int) -> str:
    characters = re.findall(r"&#?\w+;|.", _TAG.sub("", text))
    return text if len(characters) <= letters else "".join(characters[: letters - 1]) + "…"


def _fit_legend(figure: go.Figure, width: int) -> float:
    """Moves the legend below the panels, and returns its height."""
    traces = [trace for trace in figure.data if "showlegend" in trace and trace.type != "heatmap"]
    listed = [trace for trace in traces if trace.showlegend is not False]
    if figure.layout.showlegend is False or not listed or (len(traces) < 2 and not figure.layout.showlegend):
        return 0
    entries = [_length(trace.name or "", _SMALLEST) + 45 for trace in listed]
    # Entries that do not fit on one line are set in columns as wide as the widest.
    lines = 1 if sum(entries) < width else math.ceil(len(entries) / max(1, width // max(entries)))
    place = {"x": 0, "xref": "container", "xanchor": "left", "y": 0, "yref": "container", "yanchor": "bottom"}
    figure.update_layout(legend={"orientation": "h", "tracegroupgap": 0, "font_size": _LABEL - 1, **place})
    return 19 * lines + 10
