"""The effect of patching one site: by layer, and by position, region or head where the sweep has them."""

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import COLOURS, ENDS, View, add_line, canvas, heatmap, in_words, literal
from cellmech.figures.pairs.regions import region_heatmap
from cellmech.results.result import Head, Result

_WHERE = {"last": "at the last token", "all": "at all positions", "each": "at each position", "regions": "by region"}
# A sweep over heads and positions is drawn for this many heads.
_STRONGEST = 24
# A longer prompt is drawn from the first position that has any effect.
_WHOLE_PROMPT = 40


def _title(result: Result) -> str:
    settings = result.settings
    verb = "Denoising" if settings["direction"] == "denoise" else "Noising"
    return f"{verb} {settings['site']} {_WHERE[settings['positions']]}: effect on {literal(settings['metric'])}"


def _effects(result: Result) -> xr.Dataset:
    """Returns the effects, with any positions or regions labelled along the one dimension `region`."""
    data = result.data[["effect" + end for end in ENDS]]
    if "position" in data.dims:
        data = data.rename(position="region", token="region_name")
    if "region" not in data.dims:
        return data
    if data.sizes["region"] > _WHOLE_PROMPT:
        matters = (data["effect"].fillna(0) != 0).any([dim for dim in data.dims if dim != "region"])
        data = data.isel(region=slice(int(matters.to_numpy().argmax()), None))
    names = zip(data["region"].to_numpy(), data["region_name"].to_numpy(), strict=True)
    return data.assign_coords(region=[f"{number} · {literal(name)}" for number, name in names])


def _has_shared_heads(result: Result) -> bool:
    return result.provenance.get("query_heads_per_head", 1) > 1


def _head_name(result: Result, layer: int, head: int) -> str:
    return f"L{layer}KV{head}" if _has_shared_heads(result) else str(Head(layer, head))


def _strongest_heads(result: Result, data: xr.Dataset) -> go.Figure:
    """Draws a row for each of the heads that have the largest effects anywhere, in the order of their layers."""
    rows = data.stack(row=("layer", "head"))
    sizes = abs(rows["effect"]).fillna(0).max("region").to_numpy()
    rows = rows.isel(row=np.sort(np.argsort(-sizes, kind="stable")[:_STRONGEST]))
    names = [_head_name(result, *place) for place in rows["row"].to_numpy()]
    rows = rows.drop_vars(["row", "layer", "head"]).rename(row="head").assign_coords(head=names)
    title = _title(result)
    if len(names) < len(sizes):
        title += f"; the {len(names)} strongest of {len(sizes)} heads"
    return region_heatmap(rows, "effect", title, y="head").update_yaxes(title_text="")


def _by_head(result: Result, data: xr.Dataset, title: str) -> go.Figure:
    figure = heatmap(data, "effect", "head", "layer", title)
    if _has_shared_heads(result):
        group = result.provenance["query_heads_per_head"]
        figure.update_xaxes(title_text=f"key-value head, each shared by {group} query heads")
    return figure


def _site_figures(result: Result) -> dict[str, go.Figure]:
    data, title = _effects(result), _title(result)
    if "region" in data.dims and "head" in data.dims:
        figure = _strongest_heads(result, data)
    elif "region" in data.dims:
        figure = region_heatmap(data, "effect", title)
    elif "head" in data.dims:
        figure = _by_head(result, data, title)
    else:
        figure = canvas(title, "layer", "effect").update_layout(showlegend=False)
        add_line(figure, data, "effect", "effect", COLOURS[0])
        figure.update_xaxes(tickvals=data["layer"].to_numpy()).update_yaxes(rangemode="tozero")
    if "region" in data.dims:
        swept = "position" if "position" in result.data.dims else "region"
        figure.update_traces(hovertemplate=figure.data[0].hovertemplate.replace("region", swept))
        if hidden := result.data.sizes[swept] - data.sizes["region"]:
            figure.update_xaxes(title_text=f"the first {hidden} {swept}s have no effect, and are not drawn")
    return {"effect": figure}


def _site_finding(result: Result) -> str:
    effect = result.data["effect"]
    sizes = abs(effect).fillna(0).to_numpy()
    if not sizes.any():
        return "No patch has any effect."
    cell = result.data.isel(dict(zip(effect.dims, np.unravel_index(sizes.argmax(), sizes.shape), strict=True)))
    place = f"layer {int(cell['layer'])}"
    if "head" in effect.dims:
        place = _head_name(result, int(cell["layer"]), int(cell["head"]))
    for swept, label in (("position", "token"), ("region", "region_name")):
        if swept in effect.dims:
            place += f", at {swept} {int(cell[swept])} ({cell[label].item()!r})"
    return f"The largest effect is {in_words(cell, 'effect')}, in {place}."


VIEWS = {
    "sites": View(
        _site_figures,
        "Each square or point copies one activation of one run into the other. At 1 that alone closes the gap "
        "between the two runs' metrics, and at 0 it does nothing. Grey means that the region was always empty.",
        _site_finding,
    ),
}
