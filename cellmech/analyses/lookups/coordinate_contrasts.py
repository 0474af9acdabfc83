"""Eq. 5's scores between queries and keys, and how far their diagonal stands out from the rest."""

from collections.abc import Sequence

import numpy as np
import torch
from einops import einsum
from jaxtyping import Float, Int
from torch import Tensor

from cellmech.engine.readouts.rotation import Rotation

VARIANTS = ("rotated", "unrotated", "shuffled")
PARTS = ("specific_contrast", "unrotated_specific_contrast", "rotation_gain")


def interaction(
    rotation: Rotation,
    queries: Float[Tensor, "query head width"],
    query_positions: Sequence[int],
    keys: Float[Tensor, "key head width"],
    key_positions: Sequence[int],
) -> Float[Tensor, "head query key"]:
    """Compute Eq. 5: the dot products, once both sides are rotated to the given positions."""
    queries, keys = rotation(queries, query_positions), rotation(keys, key_positions)
    return einsum(queries, keys, "query head width, key head width -> head query key")


def score_variants(
    rotation: Rotation,
    queries: Float[Tensor, "asked head width"],
    asked: Sequence[int],
    keys: Float[Tensor, "column head width"],
    columns: Sequence[int],
) -> Float[np.ndarray, "variant head asked column"]:
    """Score queries against keys in each of `VARIANTS`, scaled as attention scores are."""
    queries, keys = queries.to(rotation.adapter.device), keys.to(rotation.adapter.device)
    rotated = interaction(rotation, queries, asked, keys, columns)
    still = interaction(rotation, queries, [0] * len(asked), keys, [0] * len(columns))
    # The score is linear in the key, so the mean key gives the exact average over every shuffle of labels.
    shuffled = interaction(rotation, queries, asked, keys.mean(0).expand_as(keys), columns)
    return torch.stack([rotated, still, shuffled]).cpu().numpy() * rotation.score_scale


def contrast_of(
    scores: Float[np.ndarray, "... row column"], diagonal: Int[np.ndarray, " row"]
) -> Float[np.ndarray, "... row"]:
    """Take from each row's score in its `diagonal` column the mean of its other scores."""
    own = scores[..., np.arange(len(diagonal)), diagonal]
    return own - (scores.sum(-1) - own) / (scores.shape[-1] - 1)


def contrast_parts(
    rotation: Rotation,
    queries: Float[Tensor, "column head width"],
    keys: Float[Tensor, "column head width"],
    columns: Sequence[int],
) -> Float[np.ndarray, "part head"]:
    """Divide the contrast between a query and a key for each of `columns` into the `PARTS` that claims rest on."""

    def contrasts(own: Tensor) -> np.ndarray:
        scores = score_variants(rotation, own, columns, keys, columns)
        return contrast_of(scores, np.arange(len(columns))).mean(-1)

    # The mean query stands for every shuffle of the queries' labels, as the mean key does for the keys'.
    mean = queries.mean(0).expand_as(queries)
    rotated, unrotated, keys_shuffled = contrasts(queries - mean)
    queries_shuffled, _, both_shuffled = contrasts(mean)
    whole = rotated + queries_shuffled
    return np.stack([rotated - keys_shuffled, unrotated, whole - both_shuffled - unrotated])
