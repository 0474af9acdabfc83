"""Figures of the shift vectors: their lengths, and the search for where to add them."""

from collections import Counter

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import COLOURS, Caption, View, canvas, heatmap, in_percent, layer_span
from cellmech.results.result import Result


def _spans(data: xr.Dataset, stage: str) -> list[str]:
    """Names the layers of each band in the scan, or of each setting that was tried."""
    ends = zip(data[f"{stage}_first_layer"].to_numpy(), data[f"{stage}_last_layer"].to_numpy(), strict=True)
    return [layer_span(range(first, last + 1)) for first, last in ends]


def _scan(data: xr.Dataset) -> go.Figure:
    figure = canvas("Where the unit vector pushes the answer the right way", y="gain in log-odds", height=320)
    return figure.add_bar(x=_spans(data, "scan"), y=data["scan_lean"], hovertemplate="%{x}: %{y:.2f}<extra></extra>")


def _choice(data: xr.Dataset, chosen: int) -> go.Figure:
    aimed = data["tried_aimed"].to_numpy()
    colours = ["#bbb"] * len(aimed)
    colours[chosen] = COLOURS[1]
    settings = zip(_spans(data, "tried"), data["tried_alpha"].to_numpy(), strict=True)
    labels = [f"{span}<br>alpha {alpha:g}" for span, alpha in settings]
    figure = canvas("The settings tried; the chosen one is coloured", y="probability of the value aimed at", height=320)
    figure.add_bar(x=labels, y=aimed, marker_color=colours, hovertemplate="%{x}: %{y:.1%}<extra></extra>")
    return in_percent(figure)


def _figures(result: Result) -> dict[str, go.Figure]:
    norm = heatmap(result.data, "norm", "distance", "layer", "Length of each shift vector", centred=False)
    if "chosen" not in result.provenance:
        return {"norm": norm}
    return {
        "choice": _choice(result.data, result.provenance["chosen"]["index"]),
        "scan": _scan(result.data),
        "norm": norm,
    }


def _finding(result: Result) -> str:
    finding = f"The vectors were fitted on {result.data.sizes['example']} tables that are never steered."
    if not (chosen := result.provenance.get("chosen")):
        return finding
    layers = layer_span(range(chosen["layers"][0], chosen["layers"][-1] + 1))
    aimed = float(result.data["tried_aimed"][chosen["index"]])
    finding += (
        f" On excerpts of {chosen['trials']} of them, the best setting tried was {layers} at alpha "
        f"{chosen['alpha']:g}. The probability of the value aimed at was {aimed:.0%}."
    )
    if not chosen["pushes"]:
        finding += " No setting pushed the answer towards the side aimed at, so this is the most harmless one."
    for reason, count in Counter(chosen["excluded"].values()).items():
        finding += f" The search passed over {count}, because {reason}."
    return finding


def _captions(result: Result) -> dict[str, Caption]:
    data = result.data
    norm = data["norm"].mean("layer").dropna("distance")
    ends = [f"{float(norm[at]):.3g} at distance {int(norm['distance'][at])}" for at in (0, -1)]
    captions = {
        "norm": Caption(
            "Darker is longer. Lengths grow with the distance in any model, so this shows only the scale.",
            f"Averaged over the layers, the length is {' and '.join(dict.fromkeys(ends))}.",
        )
    }
    if "chosen" not in result.provenance:
        return captions
    lean, aimed = data["scan_lean"].fillna(0).to_numpy(), data["tried_aimed"]
    scan = "No band pushes the answer the right way."
    if lean.max() > 0:
        scan = f"The largest gain is {lean.max():.2f}, in {_spans(data, 'scan')[lean.argmax()]}. It has no interval."
    return captions | {
        "choice": Caption(
            "See whether the coloured bar stands out. If all are alike, the choice mattered little.",
            f"The settings give {float(aimed.min()):.0%} to {float(aimed.max()):.0%}, on the tables that chose one.",
        ),
        "scan": Caption("Bars above zero mark the layers in which a push goes the right way.", scan),
    }


VIEWS = {
    "shift-vectors": View(
        _figures,
        "Each vector is the mean difference between headers that many columns apart, not normalised. Differences "
        "along a row telescope, so lengths grow with the distance in any model, and a search always picks some "
        "setting. Only steering other tables tests the geometry.",
        _finding,
        _captions,
    ),
}
