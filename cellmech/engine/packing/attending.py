"""One run's attention, from its queries and all the keys and values up to them."""

from collections.abc import Sequence

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from cellmech.engine.attention_rules import AttentionRule, sees_nothing
from cellmech.engine.edits import Edit

# Queries taken at a time. The CPU's fused kernel scores keys that are masked too, so each piece is given only
# those that it can see.
QUERIES = 192


def _fused(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, scale: float) -> Tensor:
    """With no mask, there must be one query, which sees every key, or as many queries as keys."""
    # The heads of one token's group, taken as so many queries, read their keys and values once.
    single = len(query) == 1
    q = query.unflatten(1, (key.shape[1], -1)) if single else query.transpose(0, 1)[None]
    k, v = (part.transpose(0, 1)[None] for part in (key, value))
    if not query.is_cpu and q.shape[1] > k.shape[1]:
        # On CUDA, grouped keys with a mask or in float32 are left to the kernel that holds every score.
        k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], dim=1) for part in (k, v))
    causal = visible is None and not single
    z = scaled_dot_product_attention(
        q, k, v, visible, is_causal=causal, scale=scale, enable_gqa=q.shape[1] > k.shape[1]
    )
    return z.flatten(1, 2) if single else z[0].transpose(0, 1)


def _weighted_sum(
    pattern: Float[Tensor, "head query key"], value: Float[Tensor, "key kv_head width"]
) -> Float[Tensor, "query head width"]:
    grouped = rearrange(pattern, "(kv group) query key -> kv (group query) key", kv=value.shape[1])
    mixed = grouped @ value.float().transpose(0, 1)
    return rearrange(mixed, "kv (group query) width -> query (kv group) width", query=pattern.shape[1])


def _attend_masked(query: Tensor, key: Tensor, value: Tensor, visible: Tensor, rule: AttentionRule) -> Tensor:
    if rule.fuses:
        return _fused(query, key, value, visible, rule.scale)
    return _weighted_sum(rule.pattern(rule.scores(query, key, visible)), value)


def _attend_last(query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
    """Attend from queries that are the last of the keys, reading only the keys within their reach."""
    end = len(key)
    start = end - len(query)
    first = max(0, rule.reach.earliest(start))
    key, value = key[first:], value[first:]
    whole = start == first and rule.reach.earliest(end - 1) <= first
    if rule.fuses and (whole or len(query) == 1):
        return _fused(query, key, value, None, rule.scale)
    positions = torch.arange(first, end, device=key.device)
    return _attend_masked(query, key, value, rule.reach.sees(positions[start - first :], positions), rule)


def attend(
    query: Float[Tensor, "query head width"],
    key: Float[Tensor, "key kv_head width"],
    value: Float[Tensor, "key kv_head width"],
    visible: Bool[Tensor, "query key"] | None,
    rule: AttentionRule,
) -> Float[Tensor, "query head width"]:
    """Return the heads' outputs. With no mask, the queries are the last of the keys, with the rule's reach."""
    dtype = query.dtype
    if query.is_cpu:
        # On a CPU, half-precision attention is slower as well as coarser.
        query, key, value = query.float(), key.float(), value.float()
    if visible is not None:
        return _attend_masked(query, key, value, visible, rule).to(dtype)
    size = len(query) if rule.fuses and not query.is_cpu else QUERIES
    seen, pieces = len(key) - len(query), []
    for queries in query.split(size):
        seen += len(queries)
        pieces.append(_attend_last(queries, key[:seen], value[:seen], rule))
    return torch.cat(pieces).to(dtype)


def _edited(weights: Tensor, site: str, edits: Sequence[Edit], start: int) -> Tensor:
    for edit in edits:
        if edit.site == site:
            weights = edit.apply(weights, start)
    return weights


def attend_edited(query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule, edits: Sequence[Edit]) -> Tensor:
    """Return the heads' outputs under edits of the scores or the pattern, which the fused kernel never shows."""
    key, value, positions = key.float(), value.float(), torch.arange(len(key), device=key.device)
    pieces, start = [], len(key) - len(query)
    for queries in query.split(QUERIES):
        visible = rule.reach.sees(positions[start : start + len(queries)], positions)
        scores = _edited(rule.scores(queries, key, visible), "scores", edits, start)
        pattern = rule.pattern(scores).masked_fill(sees_nothing(scores), 0)
        pieces.append(_weighted_sum(_edited(pattern, "pattern", edits, start), value))
        start += len(queries)
    return torch.cat(pieces).to(query.dtype)
