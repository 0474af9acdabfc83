"""Figures of each head's effect as gradients estimate it."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import View
from cellmech.figures.pairs.regions import region_heatmap, region_labels
from cellmech.figures.rankings import best_heads, head_map
from cellmech.results.result import Result


def region_map(values: xr.DataArray, title: str) -> go.Figure:
    """Draws estimated effects by layer and region."""
    data = values.assign_coords(region=region_labels(values)).to_dataset(name="estimate")
    return region_heatmap(data, "estimate", title)


def attribution_figures(result: Result) -> dict[str, go.Figure]:
    """Draws the estimated effects head by head, and summed over each layer's heads by region."""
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
