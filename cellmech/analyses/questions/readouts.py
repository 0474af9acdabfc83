"""What one generation's trace says, reduced layer by layer so that no attention pattern is kept."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from cellmech.engine.readouts import checked
from cellmech.engine.readouts.contributions import gathered_values
from cellmech.engine.readouts.findings import is_right
from cellmech.engine.trace import Trace
from cellmech.tasks.questions import SEGMENTS, segment_of_tokens
from cellmech.tasks.tokens import Tokens

SOURCES = (*SEGMENTS, "generated")
TABLE = SOURCES.index("table")
TOP_TOKENS = 5
# Rows of the vocabulary's width that the lens holds at once.
LENS_ROWS = 128


def source_membership(tokens: Tokens, trace: Trace) -> Float[Tensor, "source key"]:
    """Mark each key with a 1 in the one segment that it belongs to, or in the generated tokens."""
    source = np.pad(segment_of_tokens(tokens), (0, len(trace) - len(tokens)), constant_values=len(SEGMENTS))
    return torch.eye(len(SOURCES), device=trace.adapter.device)[:, source]


def _layer_contributions(
    trace: Trace,
    layer: int,
    weights: Float[Tensor, "head step key"],
    member: Float[Tensor, "source key"],
    system_prompt: Float[Tensor, " key"],
) -> dict[str, Tensor]:
    gathered = gathered_values(trace["value", layer], weights, member)
    (from_system_prompt,) = gathered_values(trace["value", layer], weights, system_prompt[None])
    writer = checked.writer(trace.adapter, layer, gathered.sum(0))
    return {
        "contribution": writer.together(gathered).norm(dim=-1).mean(-1) / len(weights),
        "system_prompt_contribution": writer.together(from_system_prompt).norm(dim=-1).mean() / len(weights),
        "head_contribution": writer.by_head(gathered[TABLE]).norm(dim=-1).mean(0),
    }


def _layer_attention(
    weights: Float[Tensor, "head step key"],
    member: Float[Tensor, "source key"],
    cells: Float[Tensor, "cell key"],
    system_prompt: Float[Tensor, " key"],
) -> dict[str, Tensor]:
    tiny = torch.finfo(weights.dtype).tiny
    shares = weights @ member.T
    on_prompt = shares[..., : len(SEGMENTS)]
    pooled = weights.mean(0)
    on_table = pooled[:, member[TABLE].bool()]
    on_table = on_table / on_table.sum(-1, keepdim=True).clamp(min=tiny)
    prompt_total = on_prompt.sum(-1).clamp(min=tiny)
    return {
        "ratio": (on_prompt / prompt_total[..., None]).mean(0),
        "system_prompt_ratio": (weights @ system_prompt / prompt_total).mean(),
        "on_generated": shares[..., -1].mean(),
        "entropy": torch.special.entr(on_table).sum(-1).mean(),
        "cell_attention": (pooled @ cells.T).mean(0),
        "step_cells": pooled @ cells.T,
    }


def read_attention(tokens: Tokens, trace: Trace, sampled: Sequence[int]) -> dict[str, Tensor | np.ndarray]:
    """Compute CLK's Eq. 6 to 9 by layer, leaving out the last if contributions are refused.

    Step i is the position that writes new token i, so step 0 is the prompt's last token. `ratio` keeps every step and
    `step_cells` the `sampled` ones; the rest are means over steps.
    """
    rows, member = range(len(tokens) - 1, len(trace)), source_membership(tokens, trace)
    labels, owned = tokens.cell_membership()
    cells = torch.from_numpy(np.pad(owned, ((0, 0), (0, len(trace) - len(tokens))))).to(member.device)
    # CLK's system prompt is all that precedes the table: the first token and the role markers too.
    system_prompt = torch.zeros_like(member[TABLE])
    system_prompt[: tokens.touching("table").start] = 1
    layers = []
    for layer in range(trace.adapter.n_layers):
        weights = checked.attention(trace, layer, rows)
        layers.append(_layer_attention(weights, member, cells, system_prompt))
        if is_right(trace.adapter, "contribution"):
            layers[-1] |= _layer_contributions(trace, layer, weights, member, system_prompt)
        layers[-1]["step_cells"] = layers[-1]["step_cells"][list(sampled)]
    stacked = {name: torch.stack([layer[name] for layer in layers]) for name in layers[0]}
    return {**stacked, "cells": np.array(labels), "cell_tokens": owned.sum(1)}


def read_lens(trace: Trace, rows: Sequence[int]) -> dict[str, Float[Tensor, " layer"]]:
    """Decode each block's output as if it were the last.

    Return its KL from the final distribution, and the share of the final top tokens that it already has.
    """
    adapter, positions = trace.adapter, list(rows)
    states = torch.stack([trace["residual", layer + 1][positions] for layer in range(adapter.n_layers)])
    final = checked.lens(adapter, states[-1]).log_softmax(-1)
    expected, top = final.exp(), final.topk(TOP_TOKENS).indices
    divergence, overlap = [], []
    for some in states.split(max(1, LENS_ROWS // len(positions))):
        lens = checked.lens(adapter, some.flatten(0, 1)).log_softmax(-1).unflatten(0, some.shape[:2])
        divergence.append((expected * (final - lens)).sum(-1).mean(-1))
        same = lens.topk(TOP_TOKENS).indices[..., None] == top[:, None]
        overlap.append(same.any(-1).float().mean((1, 2)))
    return {"kl": torch.cat(divergence), "top_overlap": torch.cat(overlap)}


def count_experts(trace: Trace, positions: range) -> Int[Tensor, "layer expert"]:
    """Count how often each routed expert is chosen at these positions, in each layer that has experts."""
    experts = checked.experts(trace.adapter)
    chosen = (trace["experts", layer][positions.start : positions.stop] for layer in experts.layers)
    return torch.stack([one.flatten().bincount(minlength=experts.routed) for one in chosen])
