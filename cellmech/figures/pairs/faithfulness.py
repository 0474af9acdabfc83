"""The figure of whether a set of heads is enough, and whether it is needed."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import ENDS, View, bars, in_words
from cellmech.figures.rankings import shared_heads
from cellmech.results.result import Result


def kept_and_removed(result: Result) -> go.Figure:
    def series(*measures: str) -> xr.Dataset:
        values = {f"x{end}": ("test", [float(result.data[name + end]) for name in measures]) for end in ENDS}
        return xr.Dataset(values, {"test": ["kept, with only them", "lost, without them"][: len(measures)]})

    sets = {
        "these heads": series("faithfulness", "removal_cost"),
        "matched random heads": series("random_faithfulness", "random_removal_cost"),
        "no heads": series("empty_faithfulness"),
    }
    return bars(sets, "x", "Enough, and needed?", "share of the logit difference")


def faithfulness_finding(result: Result) -> str:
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
