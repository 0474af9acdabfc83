"""Figures of one format against another, and of reasoning against direct answers."""

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cellmech.figures.captions import against_level, compared, extreme
from cellmech.figures.charts import (
    COLOURS,
    Caption,
    View,
    add_line,
    bars,
    by_label,
    canvas,
    in_percent,
    in_words,
    level,
    lines,
    literal,
)
from cellmech.figures.questions.responses import unanswered
from cellmech.results.result import Result


def _scatter(result: Result) -> go.Figure:
    points = result.data["tsne"]
    layers = points["drawn_layer"].to_numpy()
    grid = make_subplots(1, len(layers), subplot_titles=[f"layer {layer}" for layer in layers])
    figure = canvas("t-SNE of the prompt's last token", height=340, figure=grid)
    for column, layer in enumerate(layers, start=1):
        for colour, symbol, name in zip(
            COLOURS, ("circle-open", "x-thin-open"), points["format"].to_numpy(), strict=False
        ):
            x, y = points.sel(drawn_layer=layer, format=name).transpose("axis", "example").to_numpy()
            figure.add_scatter(
                x=x,
                y=y,
                text=[literal(example) for example in points["example"].to_numpy()],
                hoverinfo="text",
                mode="markers",
                marker={"color": colour, "symbol": symbol, "size": 8, "line_width": 1.5},
                name=name,
                legendgroup=name,
                showlegend=column == 1,
                row=1,
                col=column,
            )
    frame = {
        "showticklabels": False,
        "showgrid": False,
        "zeroline": False,
        "ticks": "",
        "showline": True,
        "mirror": True,
        "linecolor": "#ccc",
    }
    return (
        figure.update_xaxes(frame).update_yaxes(frame).update_annotations(font_size=12).update_layout(margin={"t": 70})
    )


def _format_figures(result: Result) -> dict[str, go.Figure]:
    data = result.data
    entropy = lines(data, "entropy", "format", "Entropy of attention within the table", "nats")
    for name, own in by_label(data, "format").items():
        level(entropy, float(own["even_entropy"]), f"uniform over {name}")
    distance = canvas("Distance between a question's two formats", "layer", "relative distance", height=320)
    add_line(distance, data, "twin_distance", "distance", COLOURS[2])
    return {
        "entropy": entropy,
        "ratio": in_percent(lines(data, "ratio", "format", "Attention on the table", "share of the prompt's")),
        "tsne": _scatter(result),
        "distance": level(distance, 1, "as far as other tables").update_layout(showlegend=False),
    }


def _format_finding(result: Result) -> str:
    found = []
    for name, data in by_label(result.data, "format").items():
        found.append(
            f"In {name}, accuracy is {in_words(data, 'accuracy', '.0%')} and table entropy averages "
            f"{float(data['entropy'].mean()):.2f} nats, of a possible {float(data['even_entropy']):.2f}."
        )
    return f"{' '.join(found)} {unanswered(result.data)}"


def _reasoning_figures(result: Result) -> dict[str, go.Figure]:
    data = result.data
    ratio = canvas("Attention on the table", "layer", "share of the prompt's")
    for colour, (style, own) in zip(COLOURS, by_label(data, "style").items(), strict=False):
        for dash, (steps, part) in zip(("solid", "dash"), by_label(own, "steps").items(), strict=True):
            add_line(ratio, part, "ratio", f"{style}, {steps}", colour, dash)
    gain = lines(data, "gain", "steps", "Chain of thought less direct", "gain in the table's share")
    endings = bars(by_label(data, "style"), "count", "How responses ended", "responses")
    return {"ratio": in_percent(ratio), "gain": in_percent(gain), "endings": endings.update_layout(height=300)}


def _reasoning_finding(result: Result) -> str:
    found = []
    for style, data in by_label(result.data, "style").items():
        found.append(
            f"{style.capitalize()}: accuracy is {in_words(data, 'accuracy', '.0%')}, and the table gets "
            f"{float(data['ratio'].sel(steps='all tokens').mean()):.0%} of the attention. {unanswered(data)}"
        )
    return " ".join(found)


def _design_figures(result: Result) -> dict[str, go.Figure]:
    data = result.data
    accuracy = bars(by_label(data, "style"), "accuracy", "Accuracy by format and style", "right answers")
    gain = bars({"gain": data}, "gain", "Chain of thought less direct", "gain in accuracy")
    return {
        "accuracy": in_percent(accuracy).update_layout(height=340),
        "gain": in_percent(gain).update_layout(height=300),
    }


def _design_finding(result: Result) -> str:
    found = []
    for name, data in by_label(result.data, "format").items():
        direct, reasoned = (float(data["accuracy"].sel(style=style)) for style in ("direct", "chain of thought"))
        found.append(
            f"In {name}, accuracy is {direct:.0%} directly and {reasoned:.0%} after reasoning, a change of "
            f"{in_words(data, 'gain', '+.0%')}."
        )
    return f"{' '.join(found)} {unanswered(result.data)}"


def _format_captions(result: Result) -> dict[str, Caption]:
    data = result.data
    first, second = data["format"].to_numpy()[:2]

    def second_against_first(measure: str, what: str) -> str:
        means = data[f"{measure}_by_example"].mean("layer")
        order = compared(means.sel(format=second, drop=True), means.sel(format=first, drop=True))
        return f"Averaged over the layers, the {what} in {second} is {order} that in {first}."

    ends = [
        f"{in_words(data.sel(layer=at), 'twin_distance')} in layer {at}" for at in data["layer"].to_numpy()[[0, -1]]
    ]
    return {
        "entropy": Caption(
            "Read each line against its own dotted line, since more tokens allow a wider spread.",
            second_against_first("entropy", "entropy"),
        ),
        "ratio": Caption(
            "See which format draws more attention. A format with more tokens may draw more for that alone.",
            second_against_first("ratio", "share"),
        ),
        "tsne": Caption(
            "See whether the circles and the crosses form two clouds, or mingle as the layers go by.",
            f"It draws {data.sizes['example']} questions. t-SNE proves nothing; the next chart measures the distance.",
        ),
        "distance": Caption(
            "A line that falls means that the two formats come to be held alike. At 1, they are as far apart as "
            "questions about other tables.",
            f"The distance is {' and '.join(ends)}.",
        ),
    }


def _reasoning_captions(result: Result) -> dict[str, Caption]:
    data = result.data
    peaks = [
        f"{style}, {extreme(own, 'ratio', '.0%')}"
        for style, own in by_label(data.sel(steps="all tokens"), "style").items()
    ]
    gains = [
        f"Over {'the ' if steps == 'final answer' else ''}{steps}, the gain {against_level(own, 'gain', 0, 'zero')}."
        for steps, own in by_label(data, "steps").items()
    ]
    return {
        "ratio": Caption(
            "Compare the two solid lines for whole responses, and the two dashed ones for the final answer alone.",
            f"Over all tokens, the table's highest share is: {'; '.join(peaks)}.",
        ),
        "gain": Caption("Above zero, the table gets more attention with reasoning than without.", " ".join(gains)),
        "endings": Caption(
            "Many responses that are cut off, or have no final answer, make the comparison above unfair.",
            unanswered(data),
        ),
    }


def _design_captions(result: Result) -> dict[str, Caption]:
    orders = [
        f"In {name}, accuracy after reasoning is {compared(own['gain_by_example'], 0)} that of direct answers."
        for name, own in by_label(result.data, "format").items()
    ]
    return {"gain": Caption("Reasoning is shown to help only where a whole whisker is above zero.", " ".join(orders))}


VIEWS = {
    "table-formats": View(
        _format_figures,
        "The same questions are asked with the table in each format.",
        _format_finding,
        _format_captions,
    ),
    "chain-of-thought": View(
        _reasoning_figures,
        "Reasoning quotes the table, which alone raises attention to it. The final answer's tokens are free of "
        "that, but only responses that reach a final answer have any.",
        _reasoning_finding,
        _reasoning_captions,
    ),
    "input-designs": View(
        _design_figures,
        "The same questions are asked in all four ways. The gain is paired by question, so judge a difference by "
        "its interval, and not by whether the accuracies' whiskers overlap.",
        _design_finding,
        _design_captions,
    ),
}
