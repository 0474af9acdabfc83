"""Figures of the coordinate heads' query-key interaction."""

import plotly.graph_objects as go
import xarray as xr
from plotly.subplots import make_subplots

from cellmech.figures.charts import DIVERGING, Caption, View, box_heads, canvas, heatmap
from cellmech.figures.rankings import best_heads, family, head_map
from cellmech.results.intervals import interval
from cellmech.results.result import Head, Ranking, Result

PANELS = ("raw scores (Eq. 5)", "less each row's mean", "the same, no rotation", "the same, labels shuffled")
# With more columns than this, a score does not fit in its square.
MOST_LABELLED = 6
SITES = {"column": "the column's name", "last": "the last token"}


def _by_sign(result: Result) -> dict[str, xr.Dataset]:
    """Parts the heads shown by the sign of their diagonal, since the two kinds would cancel in one mean."""
    assert isinstance(result, Ranking)
    data = result.at([Head(*head) for head in result.provenance["shown"] or family(result)])
    if result.ranked_by != "strength":
        return {"any": data}
    negative = data["specific_contrast"] < 0
    groups = {"positive": data.isel(rank=~negative), "negative": data.isel(rank=negative)}
    return {sign: group for sign, group in groups.items() if group.sizes["rank"]}


def _counted(sign: str, data: xr.Dataset) -> str:
    count = data.sizes["rank"]
    heads = "1 head" if count == 1 else f"{count} heads"
    return heads if sign == "any" else f"{heads} with a {sign} diagonal"


def _panel(values: xr.DataArray, colours: dict[str, object]) -> go.Heatmap:
    return go.Heatmap(
        x=values["cell_column"],
        y=values["asked_column"],
        z=values,
        texttemplate="%{z:.3~r}" if values.sizes["cell_column"] <= MOST_LABELLED else None,
        textfont_size=9,
        hovertemplate="asked %{y}, cells of %{x}: %{z:.2f}<extra></extra>",
        hoverongaps=False,
        xgap=1,
        ygap=1,
        **colours,
    )


def _interaction(result: Result) -> go.Figure:
    """Draws a row of panels for each sign. The raw scores have a colour scale of their own, on the left."""
    groups = _by_sign(result)
    raw = {sign: data["interaction"].mean("rank", skipna=False) for sign, data in groups.items()}
    # A softmax ignores whatever is added to a whole row.
    centred = {sign: scores - scores.mean("cell_column") for sign, scores in raw.items()}
    grid = make_subplots(len(groups), len(PANELS), shared_yaxes=True, column_titles=PANELS, horizontal_spacing=0.02)
    which = "given" if result.provenance["shown"] else "best"
    title = f"Mean query-key scores of the {which} heads, with the query at {SITES[result.settings['query_at']]}"
    figure = canvas(title, height=140 + 220 * len(groups), figure=grid)
    for row, sign in enumerate(groups, start=1):
        for column, values in enumerate([raw[sign].sel(variant="rotated"), *centred[sign]], start=1):
            scale = "coloraxis2" if column == 1 else "coloraxis"
            figure.add_trace(_panel(values.round(2), {"coloraxis": scale}), row=row, col=column)
        figure.update_yaxes(title_text=f"{_counted(sign, groups[sign])}<br>column asked for", row=row, col=1)

    bar = {"thickness": 10, "outlinewidth": 0}
    figure.update_layout(
        coloraxis={"colorscale": DIVERGING, "cmid": 0, "colorbar": bar | {"title_text": "centred", "x": 1.08}},
        coloraxis2={"colorscale": DIVERGING, "cmid": 0, "colorbar": bar | {"title_text": "raw", "x": 1.005}},
        plot_bgcolor="#e4e4e4",
        margin={"t": 80},
    )
    figure.update_annotations(font_size=12).update_xaxes(title_text="column of the cells", row=len(groups))
    figure.update_xaxes(dtick=1)
    return figure.update_yaxes(dtick=1, autorange="reversed", showgrid=False, title_font_size=12)


def _contrast_map(result: Result) -> go.Figure:
    """Draws the contrast by which the heads are ranked, with its sign."""
    if result.provenance["ranked_by"] == "contrast":
        return head_map(result, "Diagonal contrast of each head")
    best = family(result)
    title = f"Diagonal contrast of each head, beyond that of shuffled labels; top {len(best)} boxed"
    return box_heads(heatmap(result.data, "specific_contrast", "head", "layer", title), best)


def _interaction_figures(result: Result) -> dict[str, go.Figure]:
    return {"interaction": _interaction(result), "contrast": _contrast_map(result)}


def _interaction_finding(result: Result) -> str:
    sentences = []
    for sign, data in _by_sign(result).items():
        names = [name for name in ("", "unrotated_", "shuffled_", "specific_") if f"{name}contrast" in data]
        found = {name: interval(data[f"{name}contrast_by_example"].mean("rank"), data["weight"]) for name in names}
        sentences.append(
            f"In {_counted(sign, data)}, the contrast is {found['']}; unrotated {found['unrotated_']}, and with "
            f"shuffled labels {found['shuffled_']}."
        )
        if "specific_" in found:
            sentences.append(f"The part that needs the true labels of both queries and keys is {found['specific_']}.")
    if not result.provenance["shown"]:
        sentences.append("The heads were chosen on these tables; the verdicts use held-out ones.")
    return " ".join(sentences)


def _captions(result: Result) -> dict[str, Caption]:
    look = (
        "Look for layers in which the boxes gather. A red head's query prefers the asked column's cells, and a blue "
        "one's avoids them."
    )
    score = "contrast" if result.provenance["ranked_by"] == "contrast" else "contrast of either sign"
    return {"contrast": Caption(look, best_heads(result, score))}


VIEWS = {
    "coordinate": View(
        _interaction_figures,
        "Once each row's mean is taken off, a red diagonal means that a query for column j prefers column j's cells, "
        "and a blue one that it avoids them. Rotation alone can draw one, which the shuffled panel shows; one that "
        "survives with no rotation is not made by RoPE.",
        _interaction_finding,
        _captions,
    ),
}
