"""Figures of the experts that read tables."""

import numpy as np
import plotly.graph_objects as go

from cellmech.figures.captions import against_level, extreme
from cellmech.figures.charts import Caption, View, box_heads, by_label, heatmap, in_words, level, lines
from cellmech.figures.questions.interventions import loss_captions, loss_figures, loss_finding
from cellmech.results.result import Result


def _figures(result: Result) -> dict[str, go.Figure]:
    data, count = result.data, result.settings["count"]
    title = f"Each expert's share of table tokens; top {count} boxed"
    shares = heatmap(data.sel(task="tables"), "share", "expert", "layer", title, centred=False)
    chosen = np.argwhere(data["table_expert"].transpose("layer", "expert").to_numpy())
    entropy = lines(data, "entropy", "task", "Entropy of the experts' shares", "nats")
    overlap = lines(data, "overlap", "against", "Table experts that are also the most used on…", "experts")
    return {
        "shares": box_heads(shares, [(int(data["layer"][row]), int(expert)) for row, expert in chosen]),
        "entropy": level(entropy, float(np.log(data.sizes["expert"])), "even use"),
        "overlap": level(overlap, float(data["overlap_chance"]), "chance").update_yaxes(range=[0, count * 1.05]),
    }


def _finding(result: Result) -> str:
    data, shared = result.data, result.provenance["shared_experts"]
    overlaps = []
    for against, own in by_label(data, "against").items():
        if own["overlap"].notnull().all():
            overlaps.append(f"{float(own['overlap'].mean()):.1f} with {against}")
    text = (
        f"Table tokens are routed most narrowly in layer {int(data['entropy'].sel(task='tables').idxmin())}. Of "
        f"a layer's {result.settings['count']} table experts, on average it has in common {', '.join(overlaps)}; "
        f"chance gives {float(data['overlap_chance']):.1f}."
    )
    if shared:
        text += f" Every token also passes through {shared} shared expert(s), which are not counted."
    return text


def _captions(result: Result) -> dict[str, Caption]:
    data = result.data
    tables, chance = data.sel(task="tables"), float(data["overlap_chance"])
    busiest = tables.isel(tables["share"].argmax(...))
    overlaps = [
        f"The overlap with {against} {against_level(own, 'overlap', chance, 'chance')}."
        for against, own in by_label(data, "against").items()
        if own["overlap"].notnull().all()
    ]
    return {
        "shares": Caption(
            "Look for rows with a few dark squares: in those layers table tokens go to a few experts.",
            f"The largest share is {in_words(busiest, 'share', '.0%')}, for expert {int(busiest['expert'])} of layer "
            f"{int(busiest['layer'])}. Even use would give {1 / data.sizes['expert']:.0%}.",
        ),
        "entropy": Caption(
            "The further a line dips under the dotted one, the fewer experts that kind of text uses.",
            f"For tables, the lowest estimate is {extreme(tables, 'entropy', lowest=True)}.",
        ),
        "overlap": Caption(
            "Tables have experts of their own where the other lines sink to chance, and “other tables” stays high.",
            " ".join(overlaps),
        ),
    }


VIEWS = {
    "table-experts": View(
        _figures,
        "A layer's shares sum to 1. “Questions” are the words of the table questions themselves, as a control "
        "for ordinary prose. “Other tables” compares two halves of the tables: the most that can be expected. "
        "CLK finds the overlap with maths high in early and late layers, and low between them.",
        _finding,
        _captions,
    ),
    "expert-rerouting": View(
        lambda result: loss_figures(result, "Keeping table tokens from some experts"),
        "Table tokens go to their next best experts instead. Random sets are as large, in the same layers, but "
        "are less used: compare each loss with the share of the router's choices that was displaced.",
        loss_finding,
        loss_captions,
    ),
}
