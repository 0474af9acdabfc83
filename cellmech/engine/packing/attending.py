"""One run's attention, from its queries and all the keys and values up to them."""

from collections.abc import Sequence

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from cellmech.engine.edits import Edit
from cellmech.engine.trace import causal_scores

# Queries taken at a time. The CPU's fused kernel scores keys that are masked too, so each piece is given only
# those that it can see.
QUERIES = 192


def _fused(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, scale: float) -> Tensor:
    whole = visible is None and len(query) == len(key)
    if visible is None and not whole:
        visible = query.new_ones(len(query), len(key), dtype=torch.bool).tril_(len(key) - len(query))
    # The heads of one token's group, taken as so many queries, read their keys and values once.
    single = len(query) == 1 and not whole
    q = query.unflatten(1, (key.shape[1], -1)) if single else query.transpose(0, 1)[None]
    k, v = (part.transpose(0, 1)[None] for part in (key, value))
    z = scaled_dot_product_attention(q, k, v, visible, is_causal=whole, scale=scale, enable_gqa=True)
    return z.flatten(1, 2) if single else z[0].transpose(0, 1)


def attend(
    query: Float[Tensor, "query head width"],
    key: Float[Tensor, "key kv_head width"],
    value: Float[Tensor, "key kv_head width"],
    visible: Bool[Tensor, "query key"] | None,
    scale: float,
) -> Float[Tensor, "query head width"]:
    """Return the heads' outputs. With no mask, the queries are the last of the keys, and attention is causal."""
    if not query.is_cpu:
        return _fused(query, key, value, visible, scale)
    # On a CPU, half-precision attention is slower as well as coarser.
    key, value = key.float(), value.float()
    if visible is not None:
        return _fused(query.float(), key, value, visible, scale).to(query.dtype)
    seen, pieces = len(key) - len(query), []
    for queries in query.float().split(QUERIES):
        seen += len(queries)
        pieces.append(_fused(queries, key[:seen], value[:seen], None, scale))
    return torch.cat(pieces).to(query.dtype)


def _edited(weights: Tensor, site: str, edits: Sequence[Edit], start: int) -> Tensor:
    for edit in edits:
        if edit.site == site:
            weights = edit.apply(weights, start)
    return weights


def attend_edited(query: Tensor, key: Tensor, value: Tensor, scale: float, edits: Sequence[Edit]) -> Tensor:
    """Return the heads' outputs under edits of the scores or the pattern, which the fused kernel never shows."""
    by_head = value.float().transpose(0, 1)
    pieces, start = [], len(key) - len(query)
    for queries in query.split(QUERIES):
        weights = causal_scores(queries, key, start + torch.arange(len(queries), device=key.device), scale)
        weights = _edited(weights, "scores", edits, start).softmax(-1)
        weights = _edited(weights, "pattern", edits, start)
        mixed = rearrange(weights, "(kv group) query key -> kv (group query) key", kv=len(by_head)) @ by_head
        pieces.append(rearrange(mixed, "kv (group query) width -> query (kv group) width", query=len(queries)))
        start += len(queries)
    return torch.cat(pieces).to(query.dtype)
