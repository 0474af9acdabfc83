"""Results with given curves and rates, in the form that CLK's claims read. Each function gives them by step name."""

import numpy as np
import xarray as xr
from support.results import labelled

from cellmech.analyses.questions.depth import KL_THRESHOLD, OVERLAP_THRESHOLD, first_layer
from cellmech.analyses.questions.masking import QUARTERS
from cellmech.results.intervals import as_variables
from cellmech.results.result import Result
from cellmech.results.statistics import auroc

# A curve is given on few questions, and a rate on as many as CLK counts it over.
CURVES, LOOKUPS, QUESTIONS = 60, 200, 2000
STYLES, FORMATS = ["direct", "chain of thought"], ["markdown", "html"]


def result(name, by_example, settings=None, **variables):
    found = {}
    for measure, values in by_example.items():
        found |= exactly(measure, values.mean("example")) | {f"{measure}_by_example": values}
    return {name: Result(name, xr.Dataset(found | variables), {"settings": settings or {}})}


def exactly(name, values):
    return {name + end: values for end in ("", "_low", "_high")}


def curve(points):
    """Joins {layer: value} by straight lines, from layer 0 to the last one given."""
    return np.interp(range(max(points) + 1), list(points), list(points.values()))


def scattered(values, spread, seed=0, **coords):
    """Gives every question these values, with noise. The last axis is the layers."""
    noise = np.random.default_rng(seed).normal(0, spread, (CURVES, *np.shape(values)))
    return labelled(values + noise, **coords, layer=range(np.shape(values)[-1]))


def among(count, share, skipping=0.0):
    """Marks a share of the questions, after skipping another share."""
    place = (np.arange(count) + 0.5) / count
    return (skipping < place) & (place < skipping + share)


def paired(first, second):
    """Marks the right answers under two conditions. CLK gives no pairing, so a tenth of the questions are right
    under the first alone.
    """
    return np.stack([among(QUESTIONS, first), among(QUESTIONS, second, skipping=0.1)], axis=1)


def dynamics(ratio, system_ratio, entropy, written, system_written):
    """The template writes more than anything else, as the reply's opening does in a real model."""
    segments = [system_ratio / 4, ratio, 1 - ratio - system_ratio / 4]
    origins = [system_written / 4, written, np.full_like(written, 100)]
    names = ["system", "table", "template"]
    by_example = {
        "ratio": scattered(segments, 0.01, segment=names),
        "system_prompt_ratio": scattered(system_ratio, 0.01),
        "entropy": scattered(entropy, 0.1),
        "contribution": scattered(origins, 0.01, origin=names),
        "system_prompt_contribution": scattered(system_written, 0.01),
        "accuracy": labelled(among(CURVES, 0.55)),
        "chance": labelled([0.1] * CURVES),
    }
    return result("attention-dynamics", by_example, source=labelled(["wtq"] * CURVES))


def answers(focus, response_hit, accuracy, hit_if_right, hit_if_wrong, top_cell=0.25):
    """Tables have 100 cells. The top cell alone has the share `top_cell` of the top 20's hits on the response."""
    right = among(LOOKUPS, accuracy)
    hit = among(LOOKUPS, accuracy * hit_if_right) | among(LOOKUPS, (1 - accuracy) * hit_if_wrong, skipping=accuracy)
    tops = {"top": [1, 20]}
    by_example = {
        "focus": labelled([focus] * LOOKUPS, layer=range(len(focus))),
        "focus_chance": labelled([0.01] * LOOKUPS),
        "accuracy": labelled(right),
        "response_hit": labelled(np.c_[among(LOOKUPS, response_hit * top_cell), among(LOOKUPS, response_hit)], **tops),
        "answer_hit": labelled(np.c_[hit, hit], **tops),
        "response_chance": labelled([[0.01, 0.2]] * LOOKUPS, **tops),
        "answer_chance": labelled([[0.01, 0.2]] * LOOKUPS, **tops),
    }
    area = auroc(labelled(-hit.astype(float)), labelled(~right))
    return result("attention-answers", by_example, **as_variables("auroc", "signal", {"right cell": area}))


def losses(step, accuracy, drops):
    """The accuracy, and what each condition loses of it, in points."""
    count = QUESTIONS // 4
    right = np.stack([among(count, (accuracy - drop) / 100) for drop in (0, *drops.values())], axis=1)
    right = labelled(right, condition=["untouched", *drops])
    drop = right.sel(condition="untouched", drop=True).astype(float) - right
    return result(step, {"drop": drop, "changed": drop != 0, "accuracy": right})


def masking(accuracy, *drops):
    return losses("table-masking", accuracy, dict(zip(QUARTERS, drops, strict=True)))


def rerouting(accuracy, chosen, random):
    return losses("expert-rerouting", accuracy, {"table experts": chosen, "random 1": random})


def depths(layers, kl, overlap):
    """Each rule's curve crosses its threshold once so many layers have run: on tables, and on maths."""
    used, tasks = np.arange(layers) + 1, ["tables", "tables, step by step", "maths"]
    axes = {"task": tasks, "layer": range(layers)}
    divergence = xr.DataArray([np.where(used < at, 10.0, 0) for at in (kl[0], *kl)], axes)
    shared = xr.DataArray([np.where(used < at, 0, 0.4) for at in (overlap[0], *overlap)], axes)
    settled = xr.concat([shared > OVERLAP_THRESHOLD, divergence < KL_THRESHOLD], "rule")
    depth = first_layer(settled).assign_coords(rule=["overlap", "kl"])
    found = exactly("depth", depth) | exactly("depth_gap", depth - depth.sel(task="maths", drop=True))
    return result("effective-depth", {"top_overlap": labelled([shared] * CURVES, **axes)}, **found)


def _shares(routed, favoured, entropy):
    """Spreads a layer's choices so that the favoured experts have equal larger shares, and the entropy is as given."""
    weights = np.ones((4000, routed))
    weights[:, favoured] = np.linspace(1, 20, 4000)[:, None]
    shares = weights / weights.sum(1, keepdims=True)
    return shares[np.abs(-(shares * np.log(shares)).sum(1) - entropy).argmin()]


def experts(routed, count, entropies, in_common):
    """One early, one middle and one late layer, each with its entropy and its top experts in common with maths."""
    tables = [_shares(routed, range(count), entropy) for entropy in entropies]
    maths = [_shares(routed, range(count - both, 2 * count - both), min(entropies)) for both in in_common]
    noise = np.random.default_rng(0).normal(0, 1e-4, (12, 2, 3, routed))
    share = labelled(np.array([tables, maths]) + noise, task=["tables", "maths"], layer=range(3), expert=range(routed))
    return result("table-experts", {"share": share}, {"count": count}, overlap_chance=count**2 / routed)


def format_entropy(markdown, html):
    return result("table-formats", {"entropy": scattered([markdown, html], 0.1, format=FORMATS)})


def format_distance(distance):
    return result("table-formats", {"twin_distance": scattered(distance, 0.05)})


def format_accuracy(markdown, html):
    right = paired(markdown / 100, html / 100)
    return result("table-formats", {"accuracy": labelled(right, format=FORMATS)})


def attention_gain(steps, points):
    """What reasoning adds to the table's ratio, in points."""
    return result("chain-of-thought", {"gain": scattered([points / 100], 0.005, steps=[steps])})


def _scored(step, right):
    return result(step, {"accuracy": right}, outcome=xr.where(right, "right", "wrong"))


def reasoning(right):
    return _scored("chain-of-thought", labelled(right, style=STYLES))


def designs(markdown, html):
    return _scored("input-designs", labelled(np.stack([markdown, html], axis=1), format=FORMATS, style=STYLES))


def retrieval(overlap, layer_chance):
    rankings = {"ranking": ["table heads", "mover heads"]}
    found = exactly("overlap", xr.DataArray([overlap] * 2, rankings))
    found["layer_chance"] = xr.DataArray([layer_chance] * 2, rankings)
    scores = {"score": labelled([1.0] * CURVES)}
    top_score = {"top_score": labelled(np.linspace(0.3, 0.7, CURVES))}
    return (
        result("retrieval-overlap", top_score, **found) | result("table-heads", scores) | result("mover-heads", scores)
    )
