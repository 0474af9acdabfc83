"""Figures of a circuit that a search found."""

import numpy as np
import plotly.graph_objects as go

from cellmech.figures.captions import compared
from cellmech.figures.charts import COLOURS, ENDS, GREY, Caption, View, add_line, canvas, in_words, literal
from cellmech.figures.pairs.attribution import region_map
from cellmech.figures.pairs.faithfulness import ENOUGH_AND_NEEDED, faithfulness_finding, kept_and_removed
from cellmech.results.result import Head, Ranking, Result, by_score

_LISTED = 8
# More heads than this cannot be named legibly in a figure.
_DRAWN = 40


def size_curve(result: Result, units: str = "heads") -> go.Figure:
    """Draws the faithfulness of ever more of the search's units, beside that of random ones."""
    size = len(result.provenance["circuit"])
    figure = canvas("Faithfulness against size, on held-out pairs", f"{units} kept", "faithfulness")
    data = result.data.sel(size=slice(1, None))
    add_line(figure, data, "curve", f"the search's {units}", COLOURS[0])
    add_line(figure, data, "random_curve", f"matched random {units}", COLOURS[1], "dash")
    for name, level in {"asked for": result.settings["keep"], f"no {units}": float(data["empty_faithfulness"])}.items():
        label = {"annotation_text": name, "annotation_position": "top left"}
        figure.add_hline(level, line={"color": GREY, "dash": "dot", "width": 1}, **label)
    if size:
        found, marker = [float(result.data["faithfulness"])], {"size": 13, "symbol": "star", "color": "#111"}
        figure.add_scatter(x=[size], y=found, mode="markers", marker=marker, name=f"the circuit: {size} {units}")
    return figure.update_xaxes(type="log", dtick=np.log10(2), tickformat=".0f")


def _places(result: Result, heads: list[Head]) -> go.Figure:
    """Draws the circuit's estimates by layer and region, with each head named where its own is largest."""
    own = result.data["region_estimate"].where(result.data["necessity"].notnull())
    named = "heads" if len(heads) <= _DRAWN else f"its {_DRAWN} most necessary heads"
    title = f"The circuit by layer and region (estimates); numbers are {named}"
    figure = region_map(own.sum("head", min_count=1), title)
    names = np.full((own.sizes["layer"], own.sizes["region"]), "", dtype=object)
    for head in sorted(heads[:_DRAWN]):
        names[head.layer, int(abs(own[head]).argmax("region"))] += f" {head.head}"
    return figure.update_traces(text=names.tolist(), texttemplate="%{text}", textfont_size=9)


def _necessities(result: Result, heads: list[Head]) -> go.Figure:
    """Draws a bar for each head's necessity.

    Families are named in the labels, since one colour for each combination of them would be too many.
    """
    assert isinstance(result, Ranking)
    title = "Each head's necessity" if len(heads) <= _DRAWN else f"The {_DRAWN} most necessary of {len(heads)} heads"
    heads = heads[:_DRAWN]
    families, labelled = list(map(result.families_of, heads)), bool(result.provenance["families"])
    labels = [f"{head} {', '.join(own)}".strip() for head, own in zip(heads, families, strict=True)]
    value, low, high = (np.array([float(result.data["necessity" + end][head]) for head in heads]) for end in ENDS)
    if labelled:
        title += "; orange heads are in no family"
    figure = canvas(title, "faithfulness lost without it", "", 130 + 15 * len(heads))
    figure.add_bar(
        x=value,
        y=list(map(literal, labels)),
        orientation="h",
        marker_color=[COLOURS[4] if labelled and not own else COLOURS[0] for own in families],
        error_x={"array": high - value, "arrayminus": value - low, "color": "#333", "thickness": 1, "width": 2},
    )
    return figure.update_yaxes(autorange="reversed", type="category", dtick=1, showgrid=False, tickfont_size=10)


def _circuit_figures(result: Result) -> dict[str, go.Figure]:
    heads = by_score(result.data["necessity"])
    figures = {"curve": size_curve(result)}
    if heads:
        figures["circuit"] = _places(result, heads)
        figures["necessity"] = _necessities(result, heads)
    figures["removal"] = kept_and_removed(result)
    return figures


def _some(heads: list[Head]) -> str:
    """Lists the first few heads, and counts the rest."""
    listed = ", ".join(map(str, heads[:_LISTED]))
    if len(heads) > _LISTED:
        return f"{listed} and {len(heads) - _LISTED} more"
    return listed


def _families_in_words(result: Result, heads: list[Head]) -> str:
    """Says how many of the heads belong to a known family, and names those that do not."""
    families = result.provenance["families"]
    known = {tuple(head) for own in families.values() for head in own}
    unexplained = [head for head in heads if head not in known]
    text = (
        f"{1 - len(unexplained) / len(heads):.0%} of them are among the best-scoring heads of a family "
        f"({', '.join(families)}), as are {len(known) / result.data['necessity'].size:.0%} of all heads."
    )
    if unexplained:
        text += f" No family explains {_some(unexplained)}."
    return text


def shortfall(result: Result) -> list[str]:
    """Gives a sentence if the circuit keeps less than was asked for, and otherwise none."""
    if float(result.data["faithfulness"]) < result.settings["keep"]:
        return [f"On these held-out pairs that falls short of the {result.settings['keep']:g} asked for."]
    return []


def _circuit_finding(result: Result) -> str:
    notes, heads = result.provenance, by_score(result.data["necessity"])
    sentences = [faithfulness_finding(result)]
    if len(heads) == result.data["necessity"].size:
        sentences = [
            f"No circuit was found: on the {len(notes['chosen_on'])} choosing tables, no set tried of fewer than all "
            f"{len(heads)} heads was shown to keep {result.settings['keep']:g} of the logit difference. More pairs "
            f"would narrow the intervals. No heads keep {in_words(result.data, 'empty_faithfulness')}."
        ]
        heads = heads[:_DRAWN]
        sentences.append(f"The {len(heads)} most necessary heads begin with {', '.join(map(str, heads[:_LISTED]))}.")
    sentences += shortfall(result)
    if not heads:
        sentences.append("No head is needed: the embeddings and MLPs carry the difference.")
    if heads and notes["families"]:
        sentences.append(_families_in_words(result, heads))
    if opposing := [Head(*head) for head in notes["opposing"]]:
        sentences.append(f"Working against the answer: {_some(opposing)}.")
    else:
        sentences.append("No head is shown to oppose the answer.")
    sums = (
        f"The estimates sum to {float(result.data['summed_estimate']):.2f}, where patching every head gives "
        f"{float(result.data['total_effect']):.2f}."
    )
    return " ".join([*sentences, sums, notes["unablated"]])


def _captions(result: Result) -> dict[str, Caption]:
    data, heads = result.data, by_score(result.data["necessity"])

    def against_random(measure: str) -> str:
        order = compared(data[f"{measure}_by_example"], data[f"random_{measure}_by_example"], data["weight"])
        return f"{in_words(data, measure)}, which is {order} that of matched random heads"

    captions = {
        "curve": Caption(
            "See how soon the solid line reaches the level asked for, and how far it stays above the dashed one.",
            f"With the {len(heads)} heads that the search ended on, faithfulness is {against_random('faithfulness')}.",
        ),
        "removal": Caption(ENOUGH_AND_NEEDED, f"The cost of removing them is {against_random('removal_cost')}."),
    }
    if not heads:
        return captions
    by_region = abs(data["region_estimate"].where(data["necessity"].notnull())).sum(["layer", "head"])
    busiest = data["region_name"].sel(region=by_region.idxmax("region")).item()
    needed = int((data["necessity_low"] > 0).sum())
    return captions | {
        "circuit": Caption(
            "Read it from the bottom up, to see at which tokens the circuit's heads act as the layers go by.",
            f"The estimates are largest at “{busiest}”. They come from gradients, and are not measurements.",
        ),
        "necessity": Caption(
            "Each bar is what the circuit loses without that head. A whisker that reaches zero shows no need for it.",
            f"The interval lies above zero for {needed} of the {len(heads)} heads.",
        ),
    }


VIEWS = {
    "circuit": View(
        _circuit_figures,
        "Heads were chosen on half of the pairs, and all but the map of estimates is measured on the other half. "
        "Leaving out the opposing heads can lift faithfulness above 1.",
        _circuit_finding,
        _captions,
    ),
}
