"""Figures of where attention goes while the model answers."""

import plotly.graph_objects as go

from cellmech.figures.captions import each, extreme
from cellmech.figures.charts import (
    COLOURS,
    GREY,
    Caption,
    View,
    add_line,
    bars,
    canvas,
    in_percent,
    in_words,
    level,
    lines,
)
from cellmech.figures.questions.responses import how_asked, unanswered
from cellmech.results.result import Result


def _dynamics_figures(result: Result) -> dict[str, go.Figure]:
    data = result.data
    entropy = canvas("Entropy of attention within the table", "layer", "nats", height=340)
    add_line(entropy, data, "entropy", "table", COLOURS[1])
    level(entropy, float(data["even_entropy"]), "uniform attention").update_layout(showlegend=False)
    accuracy = bars({"accuracy": data}, "benchmark_accuracy", "Accuracy by benchmark", "right answers")
    ratio = lines(data, "ratio", "segment", "Attention on each segment", "share of the prompt's")
    figures = {"ratio": in_percent(ratio), "entropy": entropy}
    if "contribution" in data:
        title = "What attention writes from each source"
        figures["contribution"] = lines(data, "contribution", "origin", title, "norm ÷ heads")
    for name, figure in figures.items():
        if f"system_prompt_{name}" in data:
            add_line(figure, data, f"system_prompt_{name}", "all before the table", GREY, "dash")
    return figures | {"accuracy": in_percent(accuracy).update_layout(height=300)}


def _dynamics_finding(result: Result) -> str:
    data = result.data
    ratio, written = data["ratio"].sel(segment="table"), ""
    if "contribution" in data:
        written = f", and it contributes most in layer {int(data['contribution'].sel(origin='table').idxmax())}"
    return (
        f"The table gets {float(ratio.min()):.0%} to {float(ratio.max()):.0%} of the attention, depending on "
        f"the layer. Within it attention is narrowest in layer {int(data['entropy'].idxmin())}{written}. "
        f"Accuracy is {in_words(data, 'accuracy', '.0%')}. {unanswered(data)}{how_asked(result)}"
    )


def _captions(result: Result) -> dict[str, Caption]:
    data = result.data
    table, even = data.sel(segment="table"), float(data["even_entropy"])
    captions = {
        "ratio": Caption(
            "Follow the table's line, and compare it with all that stands before the table.",
            f"The table's highest share is {extreme(table, 'ratio', '.0%')}.",
        ),
        "entropy": Caption(
            "A dip means that attention gathers on a few of the table's tokens. The dotted line is an even spread.",
            f"The lowest estimate is {extreme(data, 'entropy', lowest=True)}, where an even spread gives {even:.2f}.",
        ),
        "accuracy": Caption(
            "Attention says little about reading a table unless the model gets some answers right.",
            f"Accuracy is: {each(data, 'benchmark', 'benchmark_accuracy', '.0%')}.",
        ),
    }
    if "contribution" in data:
        captions["contribution"] = Caption(
            "See where the table's line rises above the others. Deeper layers write larger vectors from any source.",
            f"The table's highest estimate is {extreme(data.sel(origin='table'), 'contribution')}.",
        )
    return captions


VIEWS = {
    "attention-dynamics": View(
        _dynamics_figures,
        "Each value is a mean over generated tokens. The four segments' shares sum to 1. The template holds the "
        "prompt's first token, where heads rest when they have nothing to read, and also the reply's opening. "
        "CLK's system prompt is all that stands before the table.",
        _dynamics_finding,
        _captions,
    ),
}
