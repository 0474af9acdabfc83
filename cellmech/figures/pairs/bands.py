"""The figure of bands of heads that are patched jointly."""

import plotly.graph_objects as go

from cellmech.figures.charts import View, bars, by_label, in_words
from cellmech.results.result import Result


def _band_figures(result: Result) -> dict[str, go.Figure]:
    title = "Effect of patching heads jointly at the last token"
    return {"effect": bars({"effect": result.data}, "effect", title, "effect").update_layout(height=320)}


def _band_finding(result: Result) -> str:
    effects = [f"{band}, {in_words(own, 'effect')}" for band, own in by_label(result.data, "band").items()]
    return f"The joint effects are: {'; '.join(effects)}."


VIEWS = {
    "bands": View(
        _band_figures,
        "Each bar copies a whole set of heads at once. The bars need not add up to 1: heads that bring the cell's "
        "address to the last token switch the answer as fully as those that bring its value.",
        _band_finding,
    ),
}
