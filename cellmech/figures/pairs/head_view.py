"""The page and the figures of one head on one prompt."""

import base64

import numpy as np
import plotly.graph_objects as go

from cellmech.figures.charts import COLOURS, View, canvas, heatmap, literal
from cellmech.figures.pages import render_page
from cellmech.results.result import Head, Result
from cellmech.tables.names import quoted

# A page holds each weight's square root in 16 bits, which keeps small weights precise.
LEVELS = 65535
# The plain view lists this many tokens, and marks the cells that get this much.
PLAIN_RANKS, PLAIN_SHARE = 5, 0.02
# These heights are in rem. The table and the tokens each scroll beyond theirs.
GRID_HEIGHT, TOKENS_HEIGHT, LINE_HEIGHT, OTHER_HEIGHT = 32, 16, 1.5, 36
LINE_LETTERS = 80
ENDS = ("promoted", "suppressed")
DIRECT = (
    "These are the logits that the head adds directly, against the vocabulary’s mean. "
    "What it does through later layers is not counted."
)


def _head(result: Result) -> Head:
    return Head(*result.settings["head"])


def _from_position(result: Result) -> np.ndarray:
    return result.data["attention"].sel(query=result.settings["position"]).to_numpy()


def _ends(result: Result) -> dict[str, list[tuple[str, float]]]:
    """Lists the promoted and the suppressed tokens with their logits, if they were measured."""
    data, ends = result.data, {}
    for end in ENDS:
        if end in data:
            tokens = map(quoted, data[f"{end}_token"].to_numpy().tolist())
            ends[end] = list(zip(tokens, data[end].to_numpy().tolist(), strict=True))
    return ends


def _lead(result: Result) -> str:
    if "logit_diff" not in result.data:
        return ""
    answer, foil = map(quoted, result.provenance["choices"])
    return f"It adds {float(result.data['logit_diff']):+.3g} to the lead of {answer} over {foil}."


def finding(result: Result) -> str:
    """Says which token the head attends to most, and which it promotes most."""
    position, weights = result.settings["position"], _from_position(result)
    best = int(weights.argmax())
    token = quoted(result.data["token"][best].item())
    sentences = [f"At position {position}, {_head(result)} gives {weights[best]:.0%} to {token} (position {best})."]
    if ends := _ends(result):
        token, change = ends["promoted"][0]
        sentences.append(f"It promotes {token} most, by {change:.3g} logits.")
    return " ".join([*sentences, _lead(result)]).strip()


def _attention(result: Result) -> go.Figure:
    title = f"{_head(result)}: attention from position {result.settings['position']}"
    figure = canvas(title, "position", "share", height=320).update_yaxes(tickformat=".0%")
    return figure.add_bar(
        y=_from_position(result),
        customdata=[literal(quoted(token)) for token in result.data["token"].to_numpy().tolist()],
        hovertemplate="%{x}, %{customdata}: %{y:.1%}<extra></extra>",
        # Among a thousand bars, one without an outline is thinner than a pixel.
        marker={"color": COLOURS[0], "line": {"color": COLOURS[0], "width": 1}},
    )


def _cells(result: Result) -> go.Figure:
    title = f"{_head(result)}: attention on each cell; row -1 is the header"
    figure = heatmap(result.data, "cell_attention", "column", "row", title, centred=False)
    texts = [[literal(quoted(text)) for text in row] for row in result.data["text"].to_numpy().tolist()]
    figure.update_traces(text=texts, hovertemplate="%{text}: %{z:.1%}<extra></extra>")
    return figure.update_yaxes(autorange="reversed")


def _logits(result: Result) -> go.Figure:
    ends = _ends(result)
    tokens, changes = zip(*ends["promoted"], *reversed(ends["suppressed"]), strict=True)
    figure = canvas(f"{_head(result)}: the tokens that it promotes and suppresses", "logits added", height=520)
    # Bars are placed by number, since two tokens may read alike.
    places = list(range(len(tokens)))
    colours = [COLOURS[0] if change > 0 else COLOURS[1] for change in changes]
    figure.add_bar(x=changes, y=places, orientation="h", marker_color=colours, hoverinfo="x")
    labels = [literal(token) for token in tokens]
    return figure.update_yaxes(tickvals=places, ticktext=labels, autorange="reversed", showgrid=False, zeroline=False)


def figures(result: Result) -> dict[str, go.Figure]:
    """Draws the attention on each token and on each cell, and the promoted tokens, where they were measured."""
    found = {"attention": _attention(result)}
    if "cell_attention" in result.data:
        found["cells"] = _cells(result)
    if "promoted" in result.data:
        found["promoted"] = _logits(result)
    return found


def _packed(result: Result) -> str:
    """Writes each query's weights up to its own position, end to end, in base 64."""
    attention = result.data["attention"]
    seen = attention["key"].to_numpy() <= attention["query"].to_numpy()[:, None]
    roots = np.sqrt(attention.to_numpy()[seen].clip(0, 1))
    return base64.b64encode((roots * LEVELS).round().astype("<u2").tobytes()).decode()


def head_page(result: Result) -> str:
    """Writes the view of one head as an HTML page."""
    data, notes = result.data, result.provenance
    tokens, rows = data["token"].to_numpy().tolist(), []
    if "text" in data:
        rows = list(zip(data["row"].to_numpy().tolist(), data["text"].to_numpy().tolist(), strict=True))
    return render_page(
        "head_view.html",
        notes=notes,
        head=_head(result),
        position=result.settings["position"],
        tokens=[token.replace("\n", "↵\n") for token in tokens],
        names=[quoted(token) for token in tokens],
        first_query=int(data["query"][0]),
        last_query=int(data["query"][-1]),
        packed=_packed(result),
        levels=LEVELS,
        grid_height=GRID_HEIGHT,
        tokens_height=TOKENS_HEIGHT,
        rows=rows,
        marks={tuple(cell): "asked" for cell in notes.get("cells", ())},
        cell_of=data["cell"].to_numpy().tolist() if rows else [],
        ends=_ends(result),
        lead=_lead(result),
        direct=DIRECT,
    )


def page_height(result: Result) -> int:
    """Estimates the page's height in rem, since a sandboxed frame cannot ask its page."""
    text = "".join(result.data["token"].to_numpy().tolist())
    lines = sum(len(line) // LINE_LETTERS + 1 for line in text.split("\n"))
    grid = min(GRID_HEIGHT, LINE_HEIGHT * result.data.sizes.get("row", 0))
    return round(OTHER_HEIGHT + grid + min(TOKENS_HEIGHT, LINE_HEIGHT * lines))


def plain_view(result: Result) -> str:
    """Writes the attention from the chosen position, and the promoted tokens, as bare HTML tables."""
    data, weights, rows = result.data, _from_position(result), []
    best = np.argsort(-weights[: result.settings["position"] + 1], kind="stable")[:PLAIN_RANKS].tolist()
    if "text" in data:
        lines = zip(data["text"].to_numpy(), data["cell_attention"].to_numpy(), strict=True)
        rows = [list(zip(texts, shares, strict=True)) for texts, shares in lines]
    return render_page(
        "head_view_plain.html",
        finding=finding(result),
        attended=[(quoted(data["token"][key].item()), key, weights[key]) for key in best],
        ends=_ends(result),
        ranks=min(PLAIN_RANKS, data.sizes.get("rank", len(best))),
        rows=rows,
        least_share=PLAIN_SHARE,
    )


VIEWS = {"head-view": View(figures, f"One prompt, so there are no intervals. {DIRECT}", finding)}
