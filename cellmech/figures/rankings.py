"""What every ranking of heads shares, and the overlap of two."""

from collections.abc import Iterable

import plotly.graph_objects as go

from cellmech.figures.charts import COLOURS, View, bars, box_heads, canvas, heatmap, in_words
from cellmech.results.families import active_heads
from cellmech.results.result import Head, Ranking, Result, by_score


def family(result: Result) -> list[Head]:
    """Returns a ranking's best heads, as many as make a family, without the idle ones."""
    assert isinstance(result, Ranking)
    if "circuit" in result.provenance:
        return result.top()
    return active_heads(result, result.family_size)


def head_map(result: Result, title: str, centred: bool = True, limit: float | None = None) -> go.Figure:
    """Draws every head's score, with the best ones boxed."""
    best = family(result)
    figure = heatmap(
        result.data,
        result.provenance["ranked_by"],
        "head",
        "layer",
        f"{title}; top {len(best)} boxed",
        centred,
        limit,
    )
    return box_heads(figure, best)


def strongest(result: Result, title: str, y: str, count: int = 10) -> go.Figure:
    """Draws the heads whose scores are largest in size, with their intervals, from the highest to the lowest."""
    assert isinstance(result, Ranking)
    scores = result.data[result.ranked_by]
    largest = set(by_score(abs(scores))[:count])
    heads = [head for head in by_score(scores) if head in largest]
    data = result.at(heads).assign_coords(rank=[str(head) for head in heads])
    colours = [COLOURS[0] if score < 0 else COLOURS[1] for score in data[result.ranked_by]]
    return bars({y: data}, result.ranked_by, title, y).update_traces(marker_color=colours)


def best_heads(result: Result, what: str, count: int = 3) -> str:
    """Names a ranking's best heads and their scores in a sentence. `what` is the score's name."""
    assert isinstance(result, Ranking)
    best = []
    for head in result.top()[:count]:
        score = in_words(result.data.sel(layer=head.layer, head=head.head), result.ranked_by)
        best.append(f"{head} at {score}")
    return f"The heads with the largest {what} are {', '.join(best)}."


def shared_heads(sets: Iterable[list[list[int]]]) -> str:
    """Writes a caveat if the chosen set, which comes first, fills so much of a layer that its controls overlap it."""
    chosen, control, *_ = sets
    shared = sum(head in chosen for head in control)
    if not shared:
        return ""
    return f" Each random set includes {shared} of the chosen heads, for lack of others in their layers."


def _active(result: Result, name: str) -> list[list[int]]:
    """Returns one of an overlap's two lists without its idle heads, where the result says which those are."""
    return result.provenance[name][: result.provenance.get("active", {}).get(name)]


def _overlap_figures(result: Result) -> dict[str, go.Figure]:
    model = result.provenance["model"]
    figure = canvas("The best heads of each ranking", "layer", "head", height=170 + 12 * min(model["heads"], 32))
    for name, symbol, colour in (("first", "circle-open", COLOURS[0]), ("second", "x-thin-open", COLOURS[1])):
        layers, heads = zip(*_active(result, name), strict=True)
        marker = {"symbol": symbol, "color": colour, "size": 11 if name == "first" else 7, "line_width": 2}
        figure.add_scatter(x=layers, y=heads, name=name, mode="markers", marker=marker)
    return {"heads": figure.update_xaxes(range=[-0.5, model["layers"] - 0.5]).update_yaxes(zeroline=False)}


def _overlap_finding(result: Result) -> str:
    finding = (
        f"The two top-{result.settings['top']} lists share {in_words(result.data, 'overlap', '.0%')} of their "
        f"heads. Random lists would share {float(result.data['overlap_chance']):.0%}."
    )
    first, second = (len(_active(result, name)) for name in ("first", "second"))
    if min(first, second) < result.settings["top"]:
        finding += (
            f" Without idle heads, as drawn, they have {first} and {second}, and the second has "
            f"{in_words(result.data, 'active_overlap', '.0%')} of the first's."
        )
    return finding


VIEWS = {
    "overlap": View(
        _overlap_figures,
        "A cross in a circle is a head in both lists. In a study the first list is from single cells, and the "
        "second is ranked afresh on multi-cell questions about other tables.",
        _overlap_finding,
    )
}
