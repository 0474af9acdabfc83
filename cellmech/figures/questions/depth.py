"""Figures of the logit lens."""

import plotly.graph_objects as go

from cellmech.figures.captions import against_level
from cellmech.figures.charts import Caption, View, by_label, in_words, level, lines
from cellmech.results.result import Result


def _figures(result: Result) -> dict[str, go.Figure]:
    overlap = lines(result.data, "top_overlap", "task", "Top-5 tokens shared with the output", "share")
    kl = lines(result.data, "kl", "task", "Divergence from the output", "KL, nats")
    return {
        "overlap": level(overlap, result.settings["overlap_threshold"], "threshold"),
        "kl": level(kl, result.settings["kl_threshold"], "threshold"),
    }


def _finding(result: Result) -> str:
    found = []
    for task, data in by_label(result.data, "task").items():
        found.append(
            f"On {task}, the prediction settles in layer {in_words(data.sel(rule='overlap'), 'depth', '.0f')} by "
            f"overlap, and in layer {in_words(data.sel(rule='kl'), 'depth', '.0f')} by KL; "
            f"{int(data['count'].sel(ending='cut off'))} of {int(data['count'].sum())} responses were cut off."
        )
    return f"{' '.join(found)} The last layer is {result.data.sizes['layer'] - 1}."


def _captions(result: Result) -> dict[str, Caption]:
    def crossing(measure: str, threshold: str) -> str:
        return " ".join(
            f"On {task}, the line {against_level(own, measure, result.settings[threshold], 'the threshold')}."
            for task, own in by_label(result.data, "task").items()
        )

    return {
        "overlap": Caption(
            "Find where a line rises through the dotted one. From there the output's likeliest tokens are in sight.",
            crossing("top_overlap", "overlap_threshold"),
        ),
        "kl": Caption(
            "Find where a line falls through the dotted one. From there the whole distribution is near the output's.",
            crossing("kl", "kl_threshold"),
        ),
    }


VIEWS = {
    "effective-depth": View(
        _figures,
        "Each layer's output is decoded as if it were the last, and compared with the real output. The depth is "
        "the first layer at which a curve crosses the dotted line.",
        _finding,
        _captions,
    ),
}
