"""Figures of each head's effect as gradients estimate it."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import View, heatmap, literal
from cellmech.figures.rankings import best_heads, head_map
from cellmech.results.result import Result


def region_map(values: xr.DataArray, title: str) -> go.Figure:
    names = zip(values["region"].to_numpy(), values["region_name"].to_numpy(), strict=True)
    data = values.assign_coords(region=[f"{number} · {literal(name)}" for number, name in names])
    figure = heatmap(data.to_dataset(name="estimate"), "estimate", "region", "layer", title)
    figure.update_xaxes(type="category", tickangle=-40, title_text="")
    return figure.update_layout(height=figure.layout.height + 70)


def attribution_figures(result: Result) -> dict[str, go.Figure]:
    summed = result.data["region_estimate"].sum("head", min_count=1)
    return {
        "heads": head_map(result, "Estimated effect of each head, at all positions"),
        "regions": region_map(summed, "Estimated effect of a layer's heads, by region"),
    }


VIEWS = {
    "attribution": View(
        attribution_figures,
        "These are estimates from gradients, not measurements. Check them with cm.search_heads.",
        lambda result: best_heads(result, "estimated effect"),
    ),
}
