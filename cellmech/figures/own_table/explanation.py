"""The figures and the page of one explanation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import plotly.graph_objects as go
from jaxtyping import Float

from cellmech.figures.bidi import cells_in_order
from cellmech.figures.charts import COLOURS, GREY, View, box_heads, canvas, heatmap, literal
from cellmech.figures.own_table import answer, diagnosis
from cellmech.figures.pages import render_page
from cellmech.results.result import Result
from cellmech.tables.names import quoted
from cellmech.tasks.scoring import RIGHT_CELL

SHOWN_HEADERS = 12
LABEL_LENGTH = 28
ASKED, OTHER = COLOURS[:2]


def _label(header: str) -> str:
    if len(header) > LABEL_LENGTH:
        header = header[:LABEL_LENGTH] + "…"
    return literal(header)


def _binding(result: Result, axis: str) -> go.Figure:
    shares = diagnosis.binding_shares(result, axis).to_series()
    asked = answer.asked_index(result, axis)
    shown = shares[shares.index.isin([*shares.index[:SHOWN_HEADERS], asked])]
    names = [answer.header_of(result, axis, index) for index in shown.index]
    title = f"{axis.title()} headers"
    if len(shown) < len(shares):
        title += f" ({len(shown)} of {len(shares)})"
    figure = canvas(title, "share of attention; dotted: even", height=130 + 22 * len(shown))
    # Bars are placed by number, since headers may repeat.
    figure.add_bar(
        x=shown.to_numpy(),
        y=list(range(len(shown))),
        orientation="h",
        marker_color=[ASKED if index == asked else GREY for index in shown.index],
        customdata=[literal(name) for name in names],
        hovertemplate="%{customdata}: %{x:.1%}<extra></extra>",
    )
    labels = [_label(name) for name in names]
    figure.update_yaxes(
        tickvals=list(range(len(shown))), ticktext=labels, autorange="reversed", showgrid=False, zeroline=False
    )
    return figure.add_vline(1 / len(shares), line={"dash": "dot", "width": 1}).update_xaxes(tickformat=".0%")


def _lens(result: Result) -> go.Figure:
    data, notes = result.data, result.provenance
    versus_asked = notes["cell"] is not None and notes.get("lens_versus") == notes["cell"]
    roles = ("the model's answer", "the asked cell" if versus_asked else "the rival")
    colours = (OTHER, ASKED) if versus_asked else (ASKED, OTHER)
    figure = canvas("Rank in the vocabulary under the logit lens", "layer", "rank (1 is the first choice)", 360)
    tops = [literal(quoted(token)) for token in data["lens_top"].to_numpy()]
    for index, token in enumerate(notes["lens_tokens"]):
        own = data.isel(candidate=index)
        figure.add_scatter(
            x=data["layer"].to_numpy(),
            y=own["lens_rank"].to_numpy(),
            name=f"{literal(quoted(token))}, {roles[index]}",
            mode="lines+markers",
            line={"color": colours[index], "dash": ("solid", "dash")[index]},
            customdata=list(zip(own["lens_probability"].to_numpy().tolist(), tops, strict=True)),
            hovertemplate="layer %{x}: rank %{y}, probability %{customdata[0]:.2g}"
            "<br>first choice: %{customdata[1]}<extra></extra>",
        )
    figure.add_vline(notes["appears"], line={"dash": "dot", "width": 1})
    figure.update_xaxes(dtick=1 + data.sizes["layer"] // 41)
    figure.update_yaxes(type="log", autorange="reversed", dtick=1)
    return figure.update_layout(showlegend=True, legend={"orientation": "h", "y": -0.2})


def _heads(result: Result) -> go.Figure:
    # With a floor on the scale, rounding errors stay pale.
    limit = max(float(abs(result.data["push"]).max()), 2 * diagnosis.smallest_push(result))
    title = "Push in logits: blue towards the asked cell, red towards the rival"
    figure = heatmap(result.data, "push", "head", "layer", title, limit=limit).update_traces(reversescale=True)
    return box_heads(figure, [*diagnosis.pushing_heads(result, 1), *diagnosis.pushing_heads(result, -1)])


def figures(result: Result) -> dict[str, go.Figure]:
    """Draws the logit lens, the binding and the heads, where they were measured."""
    found = {"lens": _lens(result)} if "lens_rank" in result.data else {}
    for axis in ("row", "column"):
        if f"{axis}_binding" in result.data:
            found[axis] = _binding(result, axis)
    if "push" in result.data:
        found["heads"] = _heads(result)
    return found


def _marks(result: Result) -> dict[tuple[int, ...], str]:
    """Says which cells the page marks, and as what. A later mark replaces an earlier one on the same cell."""
    notes = result.provenance
    marks = {tuple(cell): "same text" for cell in notes["sources"]}
    if notes["sources"]:
        marks[tuple(notes["sources"][0])] = "answered"
    if source := notes.get("source"):
        marks.setdefault(tuple(source), "source")
    if notes["cell"]:
        marks[tuple(notes["cell"])] = "asked"
    return marks


def _shades(grids: Iterable[Float[np.ndarray, "row column"]]) -> list[list[float]]:
    """Lists each grid's numbers in the order of the page's cells, with as many digits as the page shows."""
    return [[float(f"{value:.3g}") for value in grid.ravel()] for grid in grids]


def _grid(result: Result) -> dict[str, Any]:
    """Gathers what the page needs to draw the table in each of its views."""
    data, peak = result.data, diagnosis.most_attended(result)
    grid: dict[str, Any] = {
        "rows": list(zip(data["row"].to_numpy().tolist(), data["text"].to_numpy().tolist(), strict=True)),
        "marks": _marks(result),
        "attention": _shades(data["attention"].to_numpy()) if "attention" in data else [],
        "layer": peak[1] if peak else 0,
        "contribution": [],
    }
    if "contribution" in data:
        grid["contribution"] = _shades([data["contribution"].to_numpy(), *data["token_contribution"].to_numpy()])
        grid["tokens"] = data["token_text"].to_numpy().tolist()
        grid["counted"] = "" if data["token_counted"].all() else diagnosis.counted_text(result)
    return grid


def explanation_page(result: Result) -> str:
    """Writes one explanation as an HTML page."""
    return render_page(
        "explain.html",
        notes=result.provenance,
        right=result.provenance["outcome"] in RIGHT_CELL,
        findings=diagnosis.diagnose(result),
        figures=figures(result),
        grid=_grid(result),
        prompt=cells_in_order(result.provenance["prompt"]),
        formats=diagnosis.format_rows(result) if "format_outcome" in result.data else [],
        verdict=answer.verdict,
        named=answer.named,
        smallest_push=diagnosis.smallest_push(result),
    )


VIEWS = {"explanation": View(figures, "One prompt, so there are no intervals.", answer.lead)}
