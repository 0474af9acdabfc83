"""The figure of patching the index heads."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import View, bars, by_label, highlight_chosen, in_words
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result

_SITES = {
    "cell": "cell heads at the cell",
    "delimiter": "delimiter heads at the delimiters",
    "delimiter heads at cell": "delimiter heads at the cell",
    "line break": "line-break heads at the line break",
}


def _by_site(result: Result) -> xr.Dataset:
    return result.data.assign_coords(token=[_SITES[site] for site in result.data["token"].to_numpy()])


def _patching_figures(result: Result) -> dict[str, go.Figure]:
    series = by_label(_by_site(result), "head_set")
    title = f"Margin lost when the target is given its old {result.settings['axis']} index"
    figure = highlight_chosen(bars(series, "loss", title, "share of the margin"))
    sites = figure.data[0].x
    figure.update_xaxes(tickvals=sites, ticktext=[site.replace(" at ", "<br>at ") for site in sites], tickangle=0)
    return {"loss": figure.update_layout(height=320)}


def _patching_finding(result: Result) -> str:
    data = _by_site(result).sel(head_set="chosen")
    changes = [f"{in_words(own, 'change')} for the {site}" for site, own in by_label(data, "token").items()]
    return (
        f"From a margin of {in_words(data, 'margin')} logits, patching changes it by {', '.join(changes[:-1])}, "
        f"and {changes[-1]}. The bars use the {int(data['with_margin'])} examples that "
        f"have a margin to lose. Eq. 1 would divide by a gap of {in_words(data, 'gap')}, which is large enough "
        f"in {int(data['with_gap'])}.{shared_heads(result.provenance['head_sets']['delimiter'])}"
    )


VIEWS = {
    "index-patching": View(
        _patching_figures,
        "The target's row or column is moved, and its index heads are then told the old place. If the model finds "
        "cells by that index, it should lose the margin of the right answer over the value now at the old place. "
        "Heads are named by the token at which they were chosen. CL patches both sets at the cell.",
        _patching_finding,
    ),
}
