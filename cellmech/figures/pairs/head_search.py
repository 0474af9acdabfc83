"""Figures of estimated effects against exact ones."""

import plotly.graph_objects as go

from cellmech.figures.charts import COLOURS, GREY, View, canvas, heatmap
from cellmech.figures.pairs.attribution import attribution_figures
from cellmech.figures.rankings import best_heads
from cellmech.results.result import Head, Result


def _search_figures(result: Result) -> dict[str, go.Figure]:
    figure = canvas("Estimates against exact effects", "estimate", "exact effect")
    for name, colour in (("shortlist", COLOURS[0]), ("sample", COLOURS[1])):
        if heads := [Head(*head) for head in result.provenance["head_sets"][name]]:
            x = [float(result.data["estimate"][head]) for head in heads]
            y = [float(result.data["effect"][head]) for head in heads]
            figure.add_scatter(x=x, y=y, text=list(map(str, heads)), name=name, mode="markers", marker_color=colour)
    ends = [float(result.data["effect"].min()), float(result.data["effect"].max())]
    figure.add_scatter(x=ends, y=ends, mode="lines", name="equal", line={"color": GREY, "dash": "dot"})
    exact = heatmap(result.data, "effect", "head", "layer", "Exact effect at all positions; grey was not patched")
    return {"heads": exact, "check": figure, "regions": attribution_figures(result)["regions"]}


def _search_finding(result: Result) -> str:
    data, sampled = result.data, result.provenance["head_sets"]["sample"]
    return (
        f"{best_heads(result, 'exact effect')} On the shortlist, the estimates' rank correlation with the exact "
        f"effects is {float(data['correlation']):.2f} ({float(data['size_correlation']):.2f} without signs), and "
        f"they recall {float(data['recall']):.0%} of the {result.settings['top']} largest among the heads patched. "
        f"Of {len(sampled)} other heads, {int(data['missed'])} reach that top, so at "
        f"most {int(data['missed_at_most'])} were missed, at 95%."
    )


VIEWS = {
    "head-search": View(
        _search_figures, "The head map is exact, and the map of regions is an estimate.", _search_finding
    ),
}
