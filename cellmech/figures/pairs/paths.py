"""The map of senders: each head's effect along one path."""

from collections import defaultdict

import plotly.graph_objects as go

from cellmech.figures.charts import View, box_heads, heatmap, literal
from cellmech.figures.rankings import best_heads, strongest
from cellmech.results.result import Head, Result

MOST_NAMED = 3


def _ports(result: Result) -> dict[Head, list[str]]:
    ports = defaultdict(list)
    if result.settings["to"] != "logits":
        for layer, head, port in result.settings["to"]:
            ports[Head(layer, head)].append(port)
    return {head: sorted(own, key="qkv".index) for head, own in ports.items()}


def _destination(result: Result) -> str:
    ports = _ports(result)
    if len(ports) > MOST_NAMED:
        return f"{len(ports)} heads"
    return ", ".join(f"{head} ({'/'.join(own)})" for head, own in ports.items()) or "the logits"


def _place(chosen: str | dict[str, str]) -> str:
    if isinstance(chosen, str):
        return "all tokens" if chosen == "all" else "the last token"
    return f"{len(chosen)} regions" if len(chosen) > MOST_NAMED else ", ".join(f"“{name}”" for name in chosen.values())


def _route(result: Result) -> str:
    settings = result.settings
    route = f"Sent at {_place(settings['positions'])}"
    if settings["receiver_positions"] not in ("all", settings["positions"]):
        route += f", received at {_place(settings['receiver_positions'])}"
    return f"{route}; MLPs {'frozen' if settings['direct'] else 'recompute'}"


def _figures(result: Result) -> dict[str, go.Figure]:
    below = f" to {_destination(result)}<br><sup>{literal(_route(result))}</sup>"
    senders = heatmap(result.data, "effect", "head", "layer", f"Effect of each head's path{below}")
    return {
        "effect": box_heads(senders, _ports(result)),
        "strongest": strongest(result, f"The strongest paths{below}", "effect"),
    }


VIEWS = {
    "paths": View(
        _figures,
        "Each square patches one head, and lets the change travel through no other head on its way. 1 is the whole "
        "gap between the two prompts. Boxes mark the receivers, and grey heads come before none of them.",
        lambda result: best_heads(result, f"effect on the path to {_destination(result)}"),
    )
}
