"""The figure of patching the index heads."""

import plotly.graph_objects as go

from cellmech.figures.charts import COLOURS, View, bars, in_words
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result


def _patching_figures(result: Result) -> dict[str, go.Figure]:
    series = {str(name): result.data.sel(head_set=name) for name in result.data["head_set"].to_numpy()}
    figure = bars(series, "loss", "Margin lost when the target is given its old index", "share of the margin")
    figure.update_traces(marker_color="#bbb").update_traces(marker_color=COLOURS[1], selector={"name": "chosen"})
    return {"loss": figure.update_xaxes(title_text="heads chosen and patched at").update_layout(height=320)}


def _patching_finding(result: Result) -> str:
    data = result.data.sel(head_set="chosen")
    delimiter, cell = (in_words(data.sel(token=token), "change") for token in ("delimiter", "cell"))
    return (
        f"From a margin of {in_words(data, 'margin')} logits, patching the delimiter heads changes it by "
        f"{delimiter}, and the cell heads by {cell}. The bars use the {int(data['with_margin'])} examples that "
        f"have a margin to lose. Eq. 1 would divide by a gap of {in_words(data, 'gap')}, which is large enough "
        f"in {int(data['with_gap'])}.{shared_heads(result.provenance['head_sets']['delimiter'])}"
    )


VIEWS = {
    "index-patching": View(
        _patching_figures,
        "The target's row or column is moved, and its index heads are then told the old place. If the model finds "
        "cells by that index, it should lose the margin of the right answer over the value now at the old place.",
        _patching_finding,
    ),
}
