"""Which heads carry the answer at the last token? Exact patching of each head's output (CL 3.4)."""

from collections.abc import Sequence
from typing import Any

import torch

from cellmech.analyses.pairs.sweeping import (
    MIN_GAP,
    Average,
    begin,
    chosen_layers,
    effects,
    sweep_pairs,
)
from cellmech.analyses.refusals import can_read
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.findings import is_right
from cellmech.engine.sweeps import Contrast, Direction
from cellmech.errors import check_choice
from cellmech.results.intervals import estimate
from cellmech.results.result import Ranking
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import Pair


def _target_attention(contrast: Contrast) -> dict[str, Any]:
    """Read the target cell's share of attention from the clean run's last token, and whether no cell gets more."""
    origin, tokens, trace = contrast.pair.pair.origin, contrast.pair.clean, contrast.clean
    if origin is None or not is_right(trace.adapter, "attention"):
        return {}
    labels, member = tokens.cell_membership()
    layers, last = range(trace.adapter.n_layers), [len(trace) - 1]
    weights = torch.stack([checked.attention(trace, layer, last)[:, 0] for layer in layers])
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
    pairs = listed_pairs(pairs)
    check_choice("average", average, ("ratio-of-means", "mean-of-ratios"))
    analysis = begin(model, "heads", pairs, direction, min_gap, memory=memory)
    analysis.adapter.require_heads()
    chosen = chosen_layers(analysis, layers)
    analysis = analysis.with_settings(layers=chosen)
    analysis.describe_result(average=average)
    if any(pair.origin for pair in pairs) and not can_read(analysis, "attention"):
        analysis = analysis.with_settings(attention=False)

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
    return analysis.ranking(variables, by="effect")
