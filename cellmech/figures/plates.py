"""A figure as a report shows it: its title as text that can wrap, the plot, and its caption."""

from dataclasses import dataclass
from html import unescape

import plotly.graph_objects as go
from markupsafe import Markup

from cellmech.figures.charts import Caption

# In pixels. A figure that needs up to `_SQUEEZED` is fitted to a phone, and a wider one scrolls sideways there.
_SQUEEZED, _PAGE = 420, 900
_AXIS, _PANEL, _COLUMN, _BAR = 110, 120, 15, 8
_TITLE_ROOM = 30


@dataclass(frozen=True)
class Plate:
    title: str
    plot: Markup
    """The figure as JSON, in which plotly has escaped all that could end a script."""
    height: int
    width: int
    """The least width at which it can be read, or 0 if a phone's will do."""
    caption: Caption | None


def _least_width(figure: go.Figure) -> int:
    spans = {tuple(axis.domain or (0, 1)) for axis in figure.select_xaxes()}
    if max(end for _, end in spans) < 0.9:
        # Something is drawn beside the charts.
        return _PAGE
    needs: list[float] = [_PANEL * len(spans)]
    for trace in figure.select_traces({"type": "heatmap"}):
        labelled = trace.texttemplate or figure.layout.xaxis.type == "category"
        needs.append(len(spans) * len(trace.x) * _COLUMN * (2.5 if labelled else 1))
    if figure.layout.barmode != "stack":
        upright = [trace for trace in figure.select_traces({"type": "bar"}) if trace.orientation != "h"]
        needs += [_BAR * len(trace.x) * (len(upright) + 1) for trace in upright]
    width = _AXIS + int(max(needs))
    return min(width, _PAGE) if width > _SQUEEZED else 0


def plate(figure: go.Figure, caption: Caption | None) -> Plate:
    """Takes the title out of a figure, which it changes, and sets it above the plot."""
    title = unescape((figure.layout.title.text or "").replace("<br>", " "))
    top = min(figure.layout.margin.t or 60, 80) - _TITLE_ROOM
    height = (figure.layout.height or 400) - _TITLE_ROOM
    figure.update_layout(title_text=None, margin_t=top, height=height)
    if caption:
        caption = caption._replace(shows=caption.shows.removeprefix(title).strip() or caption.shows)
    return Plate(title, Markup(figure.to_json()), height, _least_width(figure), caption)
