"""The figure of patching the index heads."""

import plotly.graph_objects as go

from cellmech.figures.charts import View, bars, by_label, highlight_chosen, in_words
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result


def _patching_figures(result: Result) -> dict[str, go.Figure]:
    series = by_label(result.data, "head_set")
    figure = bars(series, "loss", "Margin lost when the target is given its old index", "share of the margin")
    highlight_chosen(figure)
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
