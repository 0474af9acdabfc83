"""The head map: the effect of patching each head at the last token."""

import plotly.graph_objects as go

from cellmech.figures.charts import Caption, View, box_heads, heatmap, in_words
from cellmech.figures.rankings import best_heads
from cellmech.results.heads import movers
from cellmech.results.result import Result, by_score


def _head_maps(result: Result) -> dict[str, go.Figure]:
    figures = {
        "effect": heatmap(result.data, "effect", "head", "layer", "Effect of patching each head at the last token")
    }
    if "attention" in result.data:
        title = "Attention from the last token to the target cell"
        figures["attention"] = heatmap(result.data, "attention", "head", "layer", title, centred=False)
        for figure in figures.values():
            box_heads(figure, movers(result))
    return figures


def _head_finding(result: Result) -> str:
    text = best_heads(result, "effect")
    if "attention" not in result.data:
        return text
    if found := movers(result):
        return f"{text} The mover heads are {', '.join(map(str, found))}."
    return f"{text} No head qualifies as a mover."


def _captions(result: Result) -> dict[str, Caption]:
    if "attention" not in result.data:
        return {}
    data = result.data
    most = by_score(data["attention"])[0]
    own = data.sel(layer=most.layer, head=most.head)
    look = "Compare the dark squares with the boxes. A head can attend to the cell and yet do nothing to the answer."
    shows = (
        f"The highest estimate is that of {most}, which gives the cell {in_words(own, 'attention', '.0%')} of its "
        f"attention. Its effect is {in_words(own, 'effect')}."
    )
    return {"attention": Caption(look, shows)}


VIEWS = {
    "heads": View(
        _head_maps,
        "The reddest squares. Each copies one head's output at the last token. Boxes mark mover heads: they shift the "
        "answer, and in over 70% of examples they attend to the target more than to any other cell or header. "
        "A red head with no box may bring the cell's address, and not its value.",
        _head_finding,
        _captions,
    ),
}
