"""Figures of the heads that copy from prose, and of those that carry the table."""

import plotly.graph_objects as go

from cellmech.figures.captions import has_enough_tables
from cellmech.figures.charts import Caption, View, box_heads, by_label, heatmap, in_words, literal
from cellmech.figures.rankings import best_heads, head_map
from cellmech.results.result import Result


def _overlap_figures(result: Result) -> dict[str, go.Figure]:
    figures = {}
    for name, data in by_label(result.data, "ranking").items():
        title = f"Scores of the {literal(name)}; top {len(result.provenance['heads'])} retrieval heads boxed"
        signed = bool((data["importance"] < 0).any())
        figure = heatmap(data, "importance", "head", "layer", title, centred=signed)
        figures[name] = box_heads(figure, result.provenance["heads"])
    return figures


def _overlap_finding(result: Result) -> str:
    if not (count := len(result.provenance["heads"])):
        return "No head copies any of the password, so there are no retrieval heads to compare."
    found = []
    for name, data in by_label(result.data, "ranking").items():
        found.append(
            f"Of the top {count} retrieval heads, {in_words(data, 'overlap', '.0%')} are among the top "
            f"{result.settings['top']} {name}; for random heads it would be {float(data['overlap_chance']):.0%}, "
            f"and for random heads of the same layers {float(data['layer_chance']):.0%}."
        )
    return f"{' '.join(found)} Those retrieval heads score {in_words(result.data, 'top_score')} on average."


def _retrieval_finding(result: Result) -> str:
    recall = f"The model predicts {in_words(result.data, 'recall', '.0%')} of the passwords' tokens."
    if not result.data["score"].any():
        return f"{recall} No head copies any, so this ranking means nothing."
    return f"{recall} {best_heads(result, 'retrieval score')}"


def _overlap_captions(result: Result) -> dict[str, Caption]:
    captions = {}
    for name, data in by_label(result.data, "ranking").items():
        chance, shows = float(data["layer_chance"]), "There are no retrieval heads to box."
        if result.provenance["heads"]:
            beyond = "is" if has_enough_tables(data) and data["overlap_low"] > chance else "is not shown to be"
            shows = f"The overlap {beyond} above the {chance:.0%} that random heads of the same layers would have."
        captions[name] = Caption(f"Boxes on dark squares are retrieval heads that are also among the {name}.", shows)
    return captions


VIEWS = {
    "retrieval-heads": View(
        lambda result: {"heads": head_map(result, "Retrieval score", centred=False, limit=1)},
        "A password is hidden in prose and then asked for. A head scores for each of its tokens that the model "
        "predicts while the head attends most to that very token. Above 0.1 it is called a retrieval head.",
        _retrieval_finding,
    ),
    "table-heads": View(
        lambda result: {"heads": head_map(result, "Norm of what each head writes from the table", centred=False)},
        "Attention to table tokens, weighted by their values and projected into the residual stream. Deeper "
        "layers write larger vectors, whatever they read.",
        lambda result: best_heads(result, "contribution from the table"),
    ),
    "retrieval-overlap": View(
        _overlap_figures,
        "The retrieval heads were found on prose with no table in it.",
        _overlap_finding,
        _overlap_captions,
    ),
}
