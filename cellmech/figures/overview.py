"""Figures that draw on several results: the circuit at a glance, and models side by side."""

from collections.abc import Iterator, Mapping
from typing import Any

import plotly.graph_objects as go

from cellmech.claims.summary import stages_of
from cellmech.figures.captions import extreme
from cellmech.figures.charts import COLOURS, Caption, add_line, canvas, layer_span, literal
from cellmech.results.families import active_heads
from cellmech.results.heads import FAMILIES, movers
from cellmech.results.intervals import FEWEST_TABLES
from cellmech.results.paradigms import CARRYING, PAPER_STAGES, find_paradigm
from cellmech.results.result import Head, Ranking
from cellmech.results.saved_run import STAGE_MAP, STAGE_TEST, Evidence, SavedRun
from cellmech.results.stages import Stages, is_swap_map

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star", "x")
STAGE_NAMES = ("I: binding", "II: locating", "III: moving")
_STAGE_SHADES = ("#f5f5f5", "#fdf0d5", "#e8f1f8")
_PARADIGMS = {
    "through the table": "The model works through the table's tokens, as CL's Qwen models do",
    "direct": "The model reads the table's tokens directly, as CL's Llama models do",
    "undecided": "It is undecided whether the model works through the table's tokens or reads them directly",
}
_DASHES = ("solid", "dash", "dot")
# What a comparison overlays: analysis, measure, title, axis label, and the cell of the other dimensions.
_OVERLAYS: list[tuple[str, str, str, str, dict[str, Any]]] = [
    ("attention-dynamics", "ratio", "Attention to the table", "share of attention", {"segment": "table"}),
    (
        "chain-of-thought",
        "ratio",
        "Attention to the table while reasoning",
        "share of attention",
        {"style": "chain of thought", "steps": "all tokens"},
    ),
    ("chain-of-thought", "gain", "What reasoning adds to it", "share of attention", {"steps": "all tokens"}),
    ("attention-dynamics", "entropy", "Entropy of attention within the table", "nats", {}),
    ("effective-depth", "top_overlap", "Top-5 tokens shared with the output", "share", {"task": "tables"}),
    ("stages-column-swap", "effect", "Swap map: the target cell", "effect", {"region": 10}),
    ("stages-column-swap", "end_effect", "Swap map: the last token", "effect", {"part": "last token"}),
    (
        "probes-markdown",
        "r2",
        "Column probes on delimiters",
        "R²",
        {"token": "delimiter", "axis": "column", "target": "index"},
    ),
]


def stages_in_words(evidence: Evidence) -> str:
    """Says which layers each stage takes, and warns if the swap map alone placed them."""
    if (stages := stages_of(evidence)) is None:
        if evidence.get(STAGE_MAP) is None:
            return f"No stages are marked, since {STAGE_MAP}, from which they are found, has no result."
        return "No stages are marked, since no swap map shows that the headers decide the answer."
    spans = [f"Stage {name} is {layer_span(layers)}" for name, layers in zip(("I", "II", "III"), stages, strict=True)]
    if not evidence.stages_are_rough:
        return f"{', '.join(spans)}."
    return (
        f"{', '.join(spans)}. Stage III may truly begin later: it takes {STAGE_TEST} on {FEWEST_TABLES} or more "
        "tables to tell the answer at the last token from its address."
    )


def paradigm_in_words(evidence: Evidence) -> str:
    """Says which of CL's two paradigms a model follows, or nothing if that was not measured."""
    swap = evidence.get(STAGE_MAP)
    if swap is None or not is_swap_map(swap, with_cells=True):
        return ""
    paradigm = find_paradigm(swap)
    effect = f"when two headers are swapped, the effect at their cells peaks at {paradigm.cells}"
    return f"{_PARADIGMS[paradigm.name]}: {effect}, against a threshold of {CARRYING}."


def _symbols(family: str, ranking: Ranking, heads: list[Head]) -> list[str]:
    """Gives each head its family's symbol. Heads that bring the address rank among the movers, and are left hollow."""
    symbol = _SYMBOLS[FAMILIES.index(family)]
    solid = movers(ranking) if family == "mover" and "attends" in ranking.data else heads
    return [symbol if head in solid else f"{symbol}-open" for head in heads]


def _families(run: SavedRun) -> dict[str, tuple[Ranking, list[Head]]]:
    """Gives each family that the run has ranked, with its best heads."""
    top = min(run.top, run.model["layers"] * run.model["heads"])
    rankings = {family: run.get(f"{family}-heads") for family in FAMILIES}
    return {family: (own, active_heads(own, top)) for family, own in rankings.items() if isinstance(own, Ranking)}


def circuit_caption(run: SavedRun) -> Caption:
    look = (
        "Look for families that gather in one stage. Each mark is a head that ranks high in one family, and the bands "
        "are the stages. A hollow star has an effect at the last token, but is not shown to attend to the cell too."
    )
    places = []
    for family, (_, heads) in _families(run).items():
        layers = sorted(head.layer for head in heads)
        span = range(layers[len(layers) // 4], layers[-1 - len(layers) // 4] + 1)
        places.append(f"{family}, {layer_span(span)}")
    return Caption(look, f"At least half of each family's marks lie in these layers: {'; '.join(places)}.")


def circuit_map(run: SavedRun) -> go.Figure:
    """Draws each family's top heads on one layer x head map, over the stages."""
    model, top = run.manifest["model"], run.manifest["settings"]["top"]
    figure = canvas(
        f"The best heads of each family, up to {top}", "layer", "head", height=170 + 20 * min(model["heads"], 32)
    )
    for family, (ranking, heads) in _families(run).items():
        index = FAMILIES.index(family)
        # Families sit side by side within a layer, so that a head in several shows them all.
        offset = (index - 3) * 0.11
        figure.add_scatter(
            x=[head.layer + offset for head in heads],
            y=[head.head for head in heads],
            text=[f"{head}, rank {rank}" for rank, head in enumerate(heads, start=1)],
            hoverinfo="text+name",
            name=family,
            mode="markers",
            marker={"symbol": _symbols(family, ranking, heads), "color": COLOURS[index], "size": 9},
        )
    for name, shade, layers in zip(STAGE_NAMES, _STAGE_SHADES, stages_of(run) or (), strict=False):
        if layers:
            box = {"x0": layers[0] - 0.5, "x1": layers[-1] + 0.5, "y0": 0, "y1": 1, "yref": "paper"}
            figure.add_shape(type="rect", fillcolor=shade, line_width=0, layer="below", **box)
            middle = (layers[0] + layers[-1]) / 2
            figure.add_annotation(x=middle, y=1, yref="paper", yanchor="bottom", text=name, showarrow=False)
    figure.update_xaxes(range=[-0.5, model["layers"] - 0.5], dtick=1 + model["layers"] // 41)
    return figure.update_yaxes(
        range=[-0.7, model["heads"] - 0.3], dtick=1 + model["heads"] // 33, showgrid=False, zeroline=False
    )


def stages_by_depth(runs: Mapping[str, SavedRun]) -> go.Figure:
    """Draws a bar for each run and for each of CL's models, divided into its stages. Layers count from 1, as in CL."""
    found = {}
    for name, run in runs.items():
        if stages := stages_of(run):
            found[f"<b>{literal(name)}</b>"] = stages
        else:
            found[f"<b>{literal(name)}</b><br>(no stages found)"] = Stages.around(range(0), 0)
    found |= {f"{name} (CL)": stages for name, stages in PAPER_STAGES.items()}
    title = "Stages beside those of CL's Table 6, with layers counted from 1 as there"
    figure = canvas(title, "share of the model's layers", height=150 + 36 * len(found))
    for index, (stage, colour) in enumerate(zip(STAGE_NAMES, (COLOURS[5], COLOURS[4], COLOURS[2]), strict=True)):
        spans = [(stages[index], max(stages.moving.stop, 1)) for stages in found.values()]
        figure.add_bar(
            y=list(found),
            x=[len(layers) / depth for layers, depth in spans],
            text=[layer_span(range(layers.start + 1, layers.stop + 1)) if layers else "" for layers, _ in spans],
            name=stage,
            orientation="h",
            marker_color=colour,
            insidetextanchor="middle",
        )
    figure.update_layout(barmode="stack", legend_traceorder="normal").update_yaxes(autorange="reversed")
    return figure.update_xaxes(range=[0, 1], tickformat=".0%")


def stages_caption(runs: Mapping[str, SavedRun]) -> Caption:
    look = "Compare where the middle band lies. The labels count layers from 1, as CL does, and the text from 0."
    sentences = []
    for name, run in runs.items():
        sentences.append(f"{f'{name}: ' if len(runs) > 1 else ''}{stages_in_words(run)} {paradigm_in_words(run)}")
    return Caption(look, " ".join(sentence.strip() for sentence in sentences))


def overlays(runs: Mapping[str, SavedRun]) -> Iterator[tuple[go.Figure, Caption]]:
    """Draws each measure of `_OVERLAYS` that some run has by relative depth, with a line for each such run."""
    look = "Compare the depths at which the lines rise and fall. Each band is a 95% interval."
    for analysis, measure, title, y, cell in _OVERLAYS:
        figure, peaks = canvas(title, "relative depth", y).update_xaxes(tickformat=".0%"), []
        for index, (name, run) in enumerate(runs.items()):
            if result := run.get(analysis):
                data, layers = result.data.sel(cell), run.model["layers"]
                peaks.append(f"{name}, {extreme(data, measure)} of {layers}")
                data = data.assign_coords(layer=data["layer"] / layers)
                add_line(figure, data, measure, literal(name), COLOURS[index % len(COLOURS)], _DASHES[index % 3])
        if peaks:
            figure.update_layout(legend={"orientation": "h", "y": -0.2})
            yield figure, Caption(look, f"The highest estimates are: {'; '.join(peaks)}.")
