"""The figure of whether a set of heads is enough, and whether it is needed."""

import plotly.graph_objects as go

from cellmech.figures.charts import View, bars, in_words, side_by_side
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result

ENOUGH_AND_NEEDED = (
    "The heads are enough if the first bar on the left is near 1, and needed if the first on the right is. Both count "
    "only where they beat the random heads."
)


def kept_and_removed(result: Result, units: str = "heads") -> go.Figure:
    """Draws what is kept with only the heads, and what is lost without them, beside the controls."""
    kept, lost = "kept, with only them", "lost, without them"
    measures = {
        f"these {units}": {kept: "faithfulness", lost: "removal_cost"},
        f"matched random {units}": {kept: "random_faithfulness", lost: "random_removal_cost"},
        f"no {units}": {kept: "empty_faithfulness"},
    }
    sets = {name: side_by_side(result.data, own, "test") for name, own in measures.items()}
    return bars(sets, "value", "Enough, and needed?", "share of the logit difference")


def kept_in_words(result: Result, size: int, total: int, units: str) -> str:
    """Says how much of the logit difference `size` units keep, and what removing them costs."""
    data = result.data
    return (
        f"These {size} of {total} {units} keep {in_words(data, 'faithfulness')} of the logit difference, "
        f"where matched random {units} keep {in_words(data, 'random_faithfulness')} and no {units} keep "
        f"{in_words(data, 'empty_faithfulness')}. Removing them costs {in_words(data, 'removal_cost')}."
    )


def faithfulness_finding(result: Result) -> str:
    """Says that of a set of heads, with a caveat if its controls overlap it."""
    sets, model = result.provenance["head_sets"], result.provenance["model"]
    kept = kept_in_words(result, len(sets["chosen"]), model["layers"] * model["heads"], "heads")
    return kept + shared_heads(sets.values())


VIEWS = {
    "faithfulness": View(
        lambda result: {"removal": kept_and_removed(result)},
        f"{ENOUGH_AND_NEEDED} Heads that are not kept take their outputs, at every position, from the corrupt run.",
        lambda result: f"{faithfulness_finding(result)} {result.provenance['unablated']}",
    ),
}
