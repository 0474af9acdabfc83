"""Which of a ranking's best heads make a family. A sparse mechanism has fewer heads than `top` asks for."""

import numpy as np
from jaxtyping import Bool, Float

from cellmech.results.result import Head, Ranking

# A head that scores less than this share of the best head's score is idle.
ACTIVE_SHARE = 0.1


def are_active(scores: Float[np.ndarray, "... head"]) -> Bool[np.ndarray, "... head"]:
    """Mark the heads whose score is positive and not far below the best one's."""
    best = np.fmax.reduce(scores, axis=-1, keepdims=True)
    return (scores > 0) & (scores >= ACTIVE_SHARE * best)


def active_heads(ranking: Ranking, top: int) -> list[Head]:
    """Return those of the `top` best heads that are not idle, best first. The best head is always among them.

    Idle heads tie near 0, so which of them reach the top says nothing, and yet they may do other vital work.
    """
    heads = ranking.top(top)
    count = int(are_active(ranking.at(heads)[ranking.ranked_by].to_numpy()).sum())
    return heads[: max(1, count)]
