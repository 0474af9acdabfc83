"""Bar charts that set several runs side by side: on accuracy, on masking the table, and on effective depth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import unescape

import numpy as np
import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import COLOURS, ENDS, Caption, bars, in_percent, literal
from cellmech.results.saved_run import Evidence

Runs = Mapping[str, Evidence]


@dataclass(frozen=True)
class Comparison:
    """One section of the report of several runs. `figures` gives none where no run has the results."""

    title: str
    reading: str
    figures: Callable[[Runs], list[go.Figure]]


def _by_run(
    runs: Runs, analysis: str, measure: str, narrow: Callable[[xr.Dataset], xr.Dataset], title: str, y: str
) -> list[go.Figure]:
    """Draws a measure with a bar for each run that has it. `narrow` leaves the measure with one dimension."""
    series = {name: narrow(result.data) for name, run in runs.items() if (result := run.get(analysis))}
    if not series:
        return []
    figure = bars(series, measure, title, y)
    # A run keeps its colour from chart to chart, also where another run is missing.
    for index, name in enumerate(runs):
        figure.update_traces(marker_color=COLOURS[index % len(COLOURS)], selector={"name": literal(name)})
    return [in_percent(figure).update_layout(showlegend=True, height=360, legend={"orientation": "h", "y": -0.15})]


def caption(figure: go.Figure) -> Caption:
    """Names each bar of one of these charts whose whisker lies wholly above those of all the other runs."""
    look = "Compare the bars within a group. Whiskers are 95% intervals, and where they overlap the order is unsure."
    groups: dict[str, list[tuple[float, float, str]]] = {}
    for bar in figure.data:
        lows, highs = np.subtract(bar.y, bar.error_y.arrayminus), np.add(bar.y, bar.error_y.array)
        for label, low, high in zip(bar.x, lows, highs, strict=True):
            groups.setdefault(unescape(label), []).append((low, high, unescape(bar.name)))
    if len(figure.data) == 1:
        return Caption(look, f"Only {unescape(figure.data[0].name)} has this result.")
    leads = [
        f"{label}, {name}"
        for label, own in groups.items()
        for low, _, name in own
        if len(own) > 1 and all(low > high for _, high, other in own if other != name)
    ]
    if not leads:
        return Caption(look, "In no group does one run's interval lie above all the others'.")
    return Caption(look, f"One run's interval lies above all the others' in these groups: {'; '.join(leads)}.")


def _joined(data: xr.Dataset, measure: str, outer: str, inner: str) -> xr.Dataset:
    """Joins two dimensions of a measure into one, whose labels name both."""
    stacked = data[[measure + end for end in ENDS]].stack(case=[outer, inner])
    labels = [f"{first}, {second}" for first, second in stacked["case"].to_numpy()]
    return xr.Dataset({name: ("case", own.to_numpy()) for name, own in stacked.items()}, {"case": labels})


def _by_values(data: xr.Dataset) -> xr.Dataset:
    return data if "group" in data.dims else data.expand_dims(group=["all"])


def _by_design(data: xr.Dataset) -> xr.Dataset:
    return _joined(data, "accuracy", "format", "style")


def _accuracy(runs: Runs) -> list[go.Figure]:
    y = "right answers"
    return [
        *_by_run(runs, "accuracy", "accuracy", _by_values, "Lookups, by kind of table", y),
        *_by_run(runs, "attention-dynamics", "benchmark_accuracy", lambda data: data, "Questions, by benchmark", y),
        *_by_run(runs, "input-designs", "accuracy", _by_design, "Questions, by format and style", y),
    ]


def _masking(runs: Runs) -> list[go.Figure]:
    def masked(data: xr.Dataset) -> xr.Dataset:
        return data.drop_sel(condition="untouched")

    return [
        *_by_run(runs, "table-masking", "drop", masked, "Accuracy lost with the table masked", "share of questions"),
        *_by_run(runs, "table-masking", "changed", masked, "Responses that change", "share of questions"),
    ]


def _layers_used(data: xr.Dataset) -> xr.Dataset:
    """Turns each depth into the share of the layers that have run. Layer 0 is one layer used."""
    return (_joined(data, "depth", "rule", "task") + 1) / data.sizes["layer"]


def _depth(runs: Runs) -> list[go.Figure]:
    title = "Layers used before the prediction settles, by rule and task"
    return _by_run(runs, "effective-depth", "depth", _layers_used, title, "share of the model's layers")


COMPARISONS = {
    "accuracy": Comparison(
        "Accuracy",
        "The bars compare models only if their runs asked the same questions.",
        _accuracy,
    ),
    "masking": Comparison(
        "Which layers need to see the table?",
        "In one quarter of the layers at a time, no head may attend to the table. A model cannot lose more accuracy "
        "than it has, so the share of responses that change is shown too.",
        _masking,
    ),
    "effective-depth": Comparison(
        "When is the prediction settled?",
        "By overlap, a layer's top tokens begin to match the output's; by KL, its whole distribution does. A bar of "
        "100% means that no layer before the last meets the rule.",
        _depth,
    ),
}
