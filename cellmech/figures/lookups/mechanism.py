"""The figures of the mechanism test: how the answers divide at each layer, beside the tables that explain it."""

import textwrap
from collections.abc import Mapping

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.captions import compared, some_layers
from cellmech.figures.charts import ASIDE, COLOURS, Caption, View, canvas, in_words, literal, translucent
from cellmech.results.intervals import count_tables
from cellmech.results.mechanism import ADDRESSES, LAST_TOKEN, dissenting_finding
from cellmech.results.result import Result
from cellmech.tables.table import Table
from cellmech.tasks.axes import Axis
from cellmech.tasks.donors import Cell, Cells, donor_of
from cellmech.tasks.lookup import Lookup

# From the bottom of a bar to its top.
_COLOURS = {
    "position": COLOURS[0],
    "name": COLOURS[1],
    "meaning": COLOURS[3],
    "answer": COLOURS[2],
    "other": "#777777",
    "unchanged": "#d4d4d4",
}
_DRAWN: dict[Axis, tuple[Table, Cells]] = {
    "column": (
        Table(("who", "pet", "city", "color"), (("Ada", "cat", "Oslo", "red"), ("Bo", "dog", "Lima", "blue"))),
        Cells(unchanged=(0, 1), position=(0, 2), name=(0, 3), answer=(1, 3)),
    ),
    "row": (
        Table(("who", "color"), (("Ada", "red"), ("Bo", "blue"), ("Cy", "green"), ("Di", "pink"))),
        Cells(unchanged=(0, 1), position=(1, 1), name=(2, 1), answer=(3, 1)),
    ),
}
_CONDITIONS = ("none", "delimiters before", "filler before")
# In shares of the figure: where the charts end, where the drawn tables begin, and the height of their rows.
_CHARTS_END, _TABLES_START, _ROW_HEIGHT = 0.6, 0.65, 0.072


def _write(figure: go.Figure, x: float, y: float, text: str, **style: object) -> None:
    place = {"xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
    name = ASIDE if x >= _TABLES_START else None
    figure.add_annotation(x=x, y=y, text=text, name=name, showarrow=False, align="left", **place | style)


def _draw_table(figure: go.Figure, role: str, example: Lookup, top: float, marked: Mapping[Cell, str]) -> None:
    """Draws a lookup with its question above it, and colours and labels the marked cells."""
    table = example.table
    width = (1 - _TABLES_START) / len(table.header)
    _write(figure, _TABLES_START, top, f"<b>{role}:</b> {example.question}")
    for row, texts in enumerate((table.header, *table.rows), start=-1):
        for column, text in enumerate(texts):
            left, upper = _TABLES_START + column * width, top - (row + 1) * _ROW_HEIGHT
            fill = "white"
            if outcome := marked.get((row, column)):
                fill = translucent(_COLOURS[outcome], 0.4)
                text = f"{text}<br><i>{outcome}</i>"
            elif row < 0 or column == table.key:
                text = f"<b>{text}</b>"
            box = {"x0": left, "x1": left + width, "y0": upper - _ROW_HEIGHT, "y1": upper}
            line = {"color": "#999", "width": 1}
            figure.add_shape(type="rect", name=ASIDE, xref="paper", yref="paper", fillcolor=fill, line=line, **box)
            centred = {"xanchor": "center", "yanchor": "middle", "font_size": 11}
            _write(figure, left + width / 2, upper - _ROW_HEIGHT / 2, text, **centred)
    figure.update_annotations(align="center", selector={"xanchor": "center"})


def _draw_example(figure: go.Figure, axis: Axis) -> None:
    table, cells = _DRAWN[axis]
    recipient = Lookup("drawn", table, (0,), (1,))
    _draw_table(figure, "Donor", donor_of(recipient, axis, cells), 1, {cells.position: "answer"})
    below = 1 - (len(table.rows) + 1) * _ROW_HEIGHT - 0.12
    _draw_table(figure, "Recipient", recipient, below, dict(zip(cells, cells._fields, strict=True)))
    note = "An illustration. Part of the donor's run is patched<br>into the recipient's, and one of its cells wins."
    _write(figure, _TABLES_START, below - (len(table.rows) + 1) * _ROW_HEIGHT - 0.02, note, yanchor="top")


def _add_bars(figure: go.Figure, data: xr.Dataset, measure: str, **axes: str) -> None:
    """Stacks the outcomes' shares at each layer."""
    for outcome, colour in _COLOURS.items():
        if outcome not in data["outcome"]:
            continue
        own = data.sel(outcome=outcome)
        figure.add_bar(
            x=own["layer"].to_numpy(),
            y=own[measure].to_numpy(),
            customdata=own[[f"{measure}_low", f"{measure}_high"]].to_dataarray().to_numpy().T,
            hovertemplate="layer %{x}: %{y:.0%} [%{customdata[0]:.0%}, %{customdata[1]:.0%}]",
            name=outcome,
            marker_color=colour,
            legendgroup=outcome,
            showlegend=all(trace.name != outcome for trace in figure.data),
            **axes,
        )


def _styled(figure: go.Figure, result: Result) -> go.Figure:
    layers = result.data.sizes["layer"]
    figure.update_xaxes(range=[-0.5, layers - 0.5], dtick=1 + layers // 25)
    figure.update_yaxes(range=[0, 1.02], tickformat=".0%", dtick=0.5, title_text="share of tables")
    if result.provenance["layer"] is not None:
        left, right = result.provenance["layer"] - 0.5, result.provenance["layer"] + 0.5
        figure.add_shape(type="rect", x0=left, x1=right, y0=0, y1=1, line={"color": "#111", "width": 2})
    legend = {"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom", "traceorder": "normal"}
    return figure.update_layout(barmode="stack", bargap=0.08, legend=legend, margin_b=85)


def _shares_figure(result: Result) -> go.Figure:
    data = result.data
    title = "<br>".join(map(literal, textwrap.wrap(result.provenance["finding"], 105)))
    figure = canvas(title, height=640).update_layout(margin_t=110)
    sites = data["site"].to_numpy().tolist()
    heights = [(0.57, 1), (0, 0.43)] if len(sites) > 1 else [(0, 1)]
    for site, height, suffix in zip(sites, heights, ("", "2"), strict=False):
        own = data.sel(site=site)
        _add_bars(figure, own, "share", xaxis=f"x{suffix}", yaxis=f"y{suffix}")
        across = {"domain": [0, _CHARTS_END], "anchor": f"y{suffix}", "zeroline": False, "showgrid": False}
        figure.update_layout({f"xaxis{suffix}": across, f"yaxis{suffix}": {"domain": height, "anchor": f"x{suffix}"}})
        tables = count_tables(own["share_by_example"])
        _write(figure, 0, height[1], f"<b>Patched at the {site}</b> ({tables} tables)")
    figure.update_xaxes(title_text="layer", selector=-1)
    if "absent_share" in data:
        copied = data["absent_share"].sel(outcome="answer")
        answered = data["share"].sel(site=LAST_TOKEN, outcome="answer") + copied > 0
        figure.add_scatter(
            x=data["layer"].to_numpy(),
            y=copied.where(answered).to_numpy(),
            name="answer, where the table lacks it",
            mode="markers",
            marker={"symbol": "diamond", "color": "white", "line": {"color": "#111", "width": 1}},
            hovertemplate="layer %{x}: %{y:.0%}",
            cliponaxis=False,
        )
    _draw_example(figure, result.settings["axis"])
    return _styled(figure, result)


def _mechanism_figures(result: Result) -> dict[str, go.Figure]:
    figures = {"share": _shares_figure(result)}
    if "moved_share" in result.data and result.data["moved_share"].notnull().any():
        moved = result.data.drop_dims("outcome").rename(moved_outcome="outcome")
        title = "The same at the last token, with the recipient's values moved under other headers"
        figure = canvas(title, "layer", height=330)
        _add_bars(figure, moved, "moved_share")
        figures["moved"] = _styled(figure, result)
    return figures


def _mechanism_finding(result: Result) -> str:
    share = result.data["share"].sel(site=LAST_TOKEN)
    held = []
    for outcome in (*ADDRESSES, "answer"):
        layers = share["layer"].to_numpy()[share.sel(outcome=outcome) > 0.5]
        if len(layers):
            held.append((layers[0], f"the {outcome} in {some_layers(layers, share['layer'].to_numpy())}"))
    text = result.provenance["finding"]
    if held:
        text += f" On most of these tables the last token holds {', then '.join(words for _, words in sorted(held))}."
    if dissent := dissenting_finding(result.data, result.settings["axis"], result.provenance["mechanism"]):
        text += f" An earlier layer holds an address about as often, and says otherwise: “{dissent}”"
    if moved := len(result.provenance["retargeted"]):
        text += f" To make room, the question was moved to another cell in {moved} of the tables."
    return text


def table_interventions(noise: Result) -> list[str]:
    """Says from a noise result whether the cells get their labels by counting delimiters.

    The donor test cannot show this: a model may count delimiters to give each cell a name, and then match names.
    """
    right = noise.data["accuracy_by_example"].astype(float)
    plain, delimiters, filler = (right.sel(condition=name, drop=True) for name in _CONDITIONS)
    if not plain.any():
        return []
    numbers = (
        f"Accuracy is {float(plain.mean()):.0%} on the plain table, {float(delimiters.mean()):.0%} with extra "
        f"delimiters before the cell, and {float(filler.mean()):.0%} with filler of equal length"
    )
    if compared(filler, delimiters) == "higher than":
        return [f"{numbers}, so the model relies on the delimiters to tell which column a cell is in."]
    return [f"{numbers}, which does not show that the model counts delimiters."]


def _captions(result: Result) -> dict[str, Caption]:
    if "moved_share" not in result.data:
        return {}
    look = (
        "The values under the donor's header now stand in another column. Where the address is held, see whether the "
        "answer stays with the header (name) or goes with the values (meaning)."
    )
    if (layer := result.provenance["layer"]) is None:
        return {"moved": Caption(look, "No layer was judged, so this decides nothing.")}
    judged = result.data.sel(layer=layer)
    meaning, name = (judged.sel(moved_outcome=outcome, drop=True) for outcome in ("meaning", "name"))
    order = compared(meaning["moved_share_by_example"], name["moved_share_by_example"])
    shows = (
        f"At layer {layer}, meaning has {in_words(meaning, 'moved_share', '.0%')} of the tables, which is {order} "
        f"the name's {in_words(name, 'moved_share', '.0%')}."
    )
    return {"moved": Caption(look, shows)}


VIEWS = {
    "mechanism": View(
        _mechanism_figures,
        "The bars between “unchanged” and “answer” in the upper chart: there the last token holds the cell's address, "
        "and the boxed layer is the one judged. Each bar patches the donor's residual stream in at one layer, and "
        "shows which cell the recipient then answers with. The question only shows where the address is formed: at "
        "layer 0 it is a name in every model.",
        _mechanism_finding,
        _captions,
    ),
}
