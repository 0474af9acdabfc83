"""The figure of whether a set of heads is enough, and whether it is needed."""

import plotly.graph_objects as go

from cellmech.figures.charts import View, bars, in_words, side_by_side
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result


def kept_and_removed(result: Result) -> go.Figure:
    """Draws what is kept with only the heads, and what is lost without them, beside the controls."""
    kept, lost = "kept, with only them", "lost, without them"
    measures = {
        "these heads": {kept: "faithfulness", lost: "removal_cost"},
        "matched random heads": {kept: "random_faithfulness", lost: "random_removal_cost"},
        "no heads": {kept: "empty_faithfulness"},
    }
    sets = {name: side_by_side(result.data, own, "test") for name, own in measures.items()}
    return bars(sets, "value", "Enough, and needed?", "share of the logit difference")


def faithfulness_finding(result: Result) -> str:
    """Says how much of the logit difference the heads keep, and what removing them costs."""
    data, sets = result.data, result.provenance["head_sets"]
    total = result.provenance["model"]["layers"] * result.provenance["model"]["heads"]
    return (
        f"These {len(sets['chosen'])} of {total} heads keep {in_words(data, 'faithfulness')} of the logit difference, "
        f"where matched random heads keep {in_words(data, 'random_faithfulness')} and no heads keep "
        f"{in_words(data, 'empty_faithfulness')}. Removing them costs {in_words(data, 'removal_cost')}."
        f"{shared_heads(sets.values())}"
    )


VIEWS = {
    "faithfulness": View(
        lambda result: {"removal": kept_and_removed(result)},
        "Heads that are not kept take their outputs, at every position, from the corrupt run.",
        lambda result: f"{faithfulness_finding(result)} {result.provenance['unablated']}",
    ),
}
