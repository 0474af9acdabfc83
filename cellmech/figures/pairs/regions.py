"""The stage map: the effect of patching each region at each layer."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.captions import some_layers
from cellmech.figures.charts import ENDS, GREY, View, heatmap, literal
from cellmech.results.result import Result
from cellmech.results.stages import headers_read_by

# The last region that lies before the question, when the table comes first.
_LAST_TABLE_REGION = 11
# The region that ends the prompt, and so holds its last token.
_END_REGION = 15


def region_labels(data: xr.Dataset | xr.DataArray) -> list[str]:
    """Labels each region with its number and its name."""
    names = zip(data["region"].to_numpy(), data["region_name"].to_numpy(), strict=True)
    return [f"{number} · {literal(name)}" for number, name in names]


def region_heatmap(
    data: xr.Dataset, measure: str, title: str, limit: float | None = None, y: str = "layer"
) -> go.Figure:
    """Draws a measure by `y` and region, with room for the regions' slanted labels."""
    figure = heatmap(data, measure, "region", y, title, limit=limit)
    figure.update_xaxes(type="category", tickangle=-40, title_text="")
    return figure.update_layout(height=figure.layout.height + 70)


def _labelled_columns(result: Result) -> xr.Dataset:
    """Sets the effects side by side, with the last token apart from the rest of its region."""
    data = result.data
    labels = region_labels(data)
    columns = {end: data["effect" + end].to_numpy() for end in ENDS}
    if result.settings["protocol"] != "text":
        if _END_REGION in data["region"]:
            kept, parts = slice(-1), slice(0, None)
        else:
            kept, parts = slice(None), slice(1, None)
        labels = labels[kept] + [f"{_END_REGION} · rest of the end", f"{_END_REGION} · last token"][parts]
        for end in ENDS:
            columns[end] = np.c_[columns[end][:, kept], data["end_effect" + end].to_numpy()[:, parts]]
    variables = {"effect" + end: (("layer", "region"), values) for end, values in columns.items()}
    return xr.Dataset(variables, {"layer": data["layer"], "region": labels})


def _headers_fade_at(result: Result) -> int | None:
    """Returns the layer of the map at which Stage I ends, if the map has one."""
    read = headers_read_by(result)
    return read if read in result.data["layer"].to_numpy() else None


def _stage_map(result: Result) -> dict[str, go.Figure]:
    data = _labelled_columns(result)
    change, protocol = result.settings["change"], result.settings["protocol"]
    how = {"swap": "headers swapped", "question": "question changed", "question-first": "question first"}
    if protocol != "text":
        title = f"Effect of patching: {change}, {how[protocol]}"
    elif result.provenance.get("task", {}).get("regions"):
        title = "Effect of patching each region"
    else:
        title = "Effect of patching each token"
    limit = max(1.0, float(abs(data["effect"]).max()))
    figure = region_heatmap(data, "effect", title, limit)
    if protocol == "question" and (before := int((result.data["region"] <= _LAST_TABLE_REGION).sum())):
        figure.add_vrect(-0.5, before - 0.5, fillcolor="#f3f3f3", opacity=0.85, line_width=0)
        text = "zero by causality:<br>these tokens come before the change"
        figure.add_annotation(x=(before - 1) / 2, y=0.5, yref="paper", text=text, showarrow=False, font_color=GREY)
    if read := _headers_fade_at(result):
        edge = (read + int(data["layer"].where(data["layer"] < read).max())) / 2
        line = {"color": "#333", "width": 1, "dash": "dot"}
        figure.add_hline(edge, line=line, annotation_text="the headers have been read", annotation_position="top left")
    return {"map": figure}


def _stage_finding(result: Result) -> str:
    data = _labelled_columns(result)
    strong, measured = [], data["layer"].to_numpy()
    for label in data["region"].to_numpy():
        own = data.sel(region=label)
        layers = measured[(own["effect"] > 0.25) & (own["effect_low"] > 0)]
        if len(layers):
            strong.append(f"{label.partition(' · ')[2]} ({some_layers(layers, measured)})")
    text = f"The estimate passes 0.25, with an interval that excludes 0, at: {'; '.join(strong) or 'no patch'}."
    if read := _headers_fade_at(result):
        text += f" The swapped headers' effect has fallen below half its peak by layer {read}."
    if moved := len(result.provenance["retargeted"]):
        text += f" To make a pair line up, the question was moved to another cell in {moved} of the tables."
    return text


VIEWS = {
    "regions": View(
        _stage_map,
        "Follow the red from the bottom up: it marks the tokens that hold what decides the answer, layer by layer. "
        "Each square copies one region of one run into the other, at one layer's input. At 1 (red) that alone "
        "switches the answer, and at 0 (white) it does nothing. Grey means that the region was always empty.",
        _stage_finding,
    ),
}
