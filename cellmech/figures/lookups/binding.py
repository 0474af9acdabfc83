"""Figures of semantic binding, and of the alignment heads."""

import plotly.graph_objects as go

from cellmech.figures.captions import against_level
from cellmech.figures.charts import Caption, View, by_label, in_words, lines
from cellmech.figures.rankings import best_heads, head_map
from cellmech.results.result import Result


def _binding_figures(result: Result) -> dict[str, go.Figure]:
    top1 = lines(result.data, "top1", "axis", "The asked name is most like its own header", "share of questions")
    margin = lines(result.data, "margin", "axis", "Its lead over the next most similar header", "cosine similarity")
    return {
        "top1": top1.update_yaxes(range=[0, 1.03], tickformat=".0%").update_layout(height=340),
        "margin": margin.update_layout(height=300),
    }


def _binding_finding(result: Result) -> str:
    data, sentences = result.data, []
    for axis in data["axis"].to_numpy():
        own = data.sel(axis=axis)
        first, middle = (in_words(own.isel(layer=at), "top1", ".0%") for at in (0, data.sizes["layer"] // 2))
        sentences.append(
            f"The asked {axis} matches its header in {first} at the embedding, and in {middle} half way up."
        )
    return " ".join(sentences)


def _captions(result: Result) -> dict[str, Caption]:
    leads = [
        f"The {axis}'s lead {against_level(own, 'margin', 0, 'zero')}."
        for axis, own in by_label(result.data, "axis").items()
    ]
    look = "Where a line is above zero, the asked name is closer to its own header than to any other, on average."
    return {"margin": Caption(look, " ".join(leads))}


VIEWS = {
    "binding": View(
        _binding_figures,
        "A name and its header are the same word, so they already match at layer 0, the embedding. Only what "
        "rises above layer 0 shows that the model has bound them.",
        _binding_finding,
        _captions,
    ),
    "alignment": View(
        lambda result: {
            "score": head_map(result, f"Attention from the asked {result.settings['axis']} to its header (Eq. 6)")
        },
        "Red heads attend from the name in the question to the matching header more than to the other headers.",
        lambda result: best_heads(result, "alignment score"),
    ),
}
