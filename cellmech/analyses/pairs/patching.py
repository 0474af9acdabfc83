"""Which layers, regions and heads carry the answer? Exact activation patching (CL 2.3, 3.1 and 3.4)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.pairs.sweeping import (
    LONG_SWEEP,
    MIN_GAP,
    Average,
    begin,
    effects,
    encode_aligned,
    listed,
    sweep_pairs,
)
from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.models import encoder_for
from cellmech.engine.edits import Edit
from cellmech.engine.sweeps import Contrast, Direction
from cellmech.errors import Excluded, InputError, check_choice
from cellmech.results.intervals import estimate
from cellmech.results.result import Ranking, Result
from cellmech.tasks.counterfactuals import Protocol, make_pairs
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import EncodedPair, Pair, Pairs
from cellmech.tasks.regions import NAMES, Change

END_PARTS = ("end, but for the last token", "last token")


def counterfactuals(
    model: Model,
    examples: Sequence[Lookup],
    change: Change = "column",
    protocol: Protocol = "swap",
    seed: int = 0,
) -> Pairs:
    """A clean and a corrupt prompt for each example, lined up token by token for this model's tokenizer.

    `"swap"` exchanges two headers and keeps the question. `"question"` asks about another cell, as CL
    does, and `"question-first"` does so with the question before the table. Where no foil lines up, the
    question moves to another cell of the table (`.retargeted`), or the example is left out (`.excluded`).
    """
    return make_pairs(encoder_for(model), examples, change, protocol, seed)


def _chosen_layers(analysis: Analysis, layers: Sequence[int] | None) -> list[int]:
    chosen = sorted({int(layer) for layer in (analysis.layers if layers is None else layers)})
    if not chosen:
        raise InputError("No layer was given to patch.")
    for layer in chosen:
        analysis.adapter.check_layer(layer)
    analysis.settings["layers"] = chosen
    return chosen


def _region_names(analysis: Analysis, pairs: Sequence[Pair]) -> dict[int, str]:
    """What the pairs' regions are called. Averaging is refused where a number would mean different things."""
    if analysis.settings["change"] == "mixed":
        raise InputError("These pairs differ in change or protocol, so their regions do; patch each kind apart.")
    found: dict[int, dict[int, str]] = {}
    for pair in pairs[:1] if analysis.settings["change"] != "text" else pairs:
        try:
            encoded = pair.encode(analysis.encoder)
            encoded.regions()
            found.setdefault(len(encoded), encoded.region_names())
        except Excluded:
            continue
    if len(found) > 1:
        raise InputError("Text pairs are patched by position, so all must be equally long; patch them apart.")
    return NAMES.get(analysis.settings["change"]) or next(iter(found.values()), {})


def patch_regions(
    model: Model,
    pairs: Pair | Sequence[Pair],
    *,
    direction: Direction = "denoise",
    layers: Sequence[int] | None = None,
    regions: Sequence[int] | None = None,
    average: Average = "ratio-of-means",
    min_gap: float = MIN_GAP,
    memory: int | None = None,
) -> Result:
    """Patch the residual stream entering each layer, one region at a time: `effect` is (layer, region).

    Pairs from tables have regions 1-15, and `end_effect` splits region 15 into its last token and the
    rest. Pairs of plain text have one region for each token position. A region that is empty in an
    example is missing there, not zero. `memory` is a budget for activations, in bytes.
    """
    pairs = listed(pairs)
    check_choice("average", average, ("ratio-of-means", "mean-of-ratios"))
    analysis = begin(model, "regions", pairs, direction, min_gap, memory=memory)
    chosen, names = _chosen_layers(analysis, layers), _region_names(analysis, pairs)
    numbers = analysis.settings["regions"] = sorted({int(n) for n in (names if regions is None else regions)})
    for number in numbers if names else ():
        check_choice("A region", number, names)

    def spans(pair: EncodedPair) -> list[range]:
        found, last = pair.regions(), len(pair) - 1
        end = found[max(found)]
        return [*(found[n] for n in numbers), range(end.start, last), range(last, last + 1)]

    def patches(contrast: Contrast) -> list[list[Edit]]:
        own = spans(contrast.pair)
        return [edits for layer in chosen for edits in contrast.residual_patches(layer, own)]

    def empty(contrast: Contrast) -> dict[str, Any]:
        return {"empty": [not span for span in spans(contrast.pair)]}

    traces = 4 if analysis.settings["protocol"] == "question" else LONG_SWEEP
    prepare = partial(encode_aligned, analysis)
    records = analysis.map(pairs, prepare, lambda batch: sweep_pairs(analysis, batch, patches, empty), traces)
    margins = np.array([np.where(r["empty"], np.nan, r["patched"].reshape(len(chosen), -1)) for r in records.rows])
    by_region = records.array(margins[..., :-2], layer=chosen, region=numbers)
    by_region = by_region.assign_coords(region_name=("region", [names[number] for number in numbers]))
    by_part = records.array(margins[..., -2:], layer=chosen, part=END_PARTS)
    end = {f"end_{k}": v for k, v in effects(records, by_part, direction, average).items() if "part" in v.dims}
    analysis.settings["average"] = average
    variables = effects(records, by_region, direction, average) | end
    return analysis.result(variables)


def _target_attention(contrast: Contrast) -> dict[str, Any]:
    """From the last token of the clean run: the target cell's share, and whether no cell gets more."""
    origin, tokens, trace = contrast.pair.pair.origin, contrast.pair.clean, contrast.clean
    if origin is None:
        return {}
    labels, member = tokens.cell_membership()
    weights = torch.stack([trace.attention(layer, [len(trace) - 1])[:, 0] for layer in range(trace.adapter.n_layers)])
    by_cell = weights.cpu().numpy() @ member.T
    target = by_cell[..., labels.index(origin.clean.cell)]
    return {"attention": target, "attends": (target >= by_cell.max(-1)) & (target > 0)}


def patch_heads(
    model: Model,
    pairs: Pair | Sequence[Pair],
    *,
    direction: Direction = "denoise",
    layers: Sequence[int] | None = None,
    average: Average = "ratio-of-means",
    min_gap: float = MIN_GAP,
    memory: int | None = None,
) -> Ranking:
    """Patch each head's output at the last token: `effect` is (layer, head). Prompts may differ in length.

    Pairs from tables add each head's `attention` to the target cell, and `attends`, the share of examples
    in which no other cell or header gets more.
    """
    pairs = listed(pairs)
    check_choice("average", average, ("ratio-of-means", "mean-of-ratios"))
    analysis = begin(model, "heads", pairs, direction, min_gap, memory=memory)
    chosen = _chosen_layers(analysis, layers)

    def patches(contrast: Contrast) -> list[list[Edit]]:
        return [edits for layer in chosen for edits in contrast.head_patches(layer)]

    records = analysis.map(
        pairs,
        lambda pair: pair.encode(analysis.encoder),
        lambda batch: sweep_pairs(analysis, batch, patches, _target_attention),
        traces=2,
    )
    margins = [row["patched"].reshape(len(chosen), -1) for row in records.rows]
    patched = records.array(margins, layer=chosen, head=analysis.head_axes["head"])
    variables = effects(records, patched, direction, average)
    if all("attends" in row for row in records.rows):
        for name in ("attention", "attends"):
            variables |= estimate(name, records.stack(name, **analysis.head_axes).sel(layer=chosen))
    analysis.settings["average"] = average
    return analysis.ranking(variables, by="effect")
