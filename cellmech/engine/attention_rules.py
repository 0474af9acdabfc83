"""How a layer turns queries and keys into an attention pattern. Each backend reads the rule from its model."""

from dataclasses import dataclass, field
from typing import TypeVar

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

Positions = TypeVar("Positions", int, Tensor)


@dataclass(frozen=True)
class Reach:
    """A query sees the last `window` tokens up to its own, or those in its own `chunk`, or else all of them."""

    window: int | None = None
    chunk: int | None = None

    def earliest(self, position: Positions) -> Positions:
        """Return the first position that a query may see, which is negative while its window is not yet full."""
        if self.window:
            return position - self.window + 1
        if self.chunk:
            return position - position % self.chunk
        return position * 0

    def sees(self, queries: Int[Tensor, " query"], keys: Int[Tensor, " key"]) -> Bool[Tensor, "query key"]:
        """Say which keys each query sees, from the positions of both."""
        return (keys <= queries[:, None]) & (keys >= self.earliest(queries)[:, None])


@dataclass(frozen=True, eq=False)
class AttentionRule:
    scale: float
    reach: Reach = field(default_factory=Reach)
    cap: float | None = None
    """Scores are bent by tanh so as to stay within this."""
    sinks: Float[Tensor, " head"] | None = None
    """Each head has this score for attending to nothing, so its weights sum to less than 1."""

    @property
    def fuses(self) -> bool:
        """This is true if torch's fused attention can follow the rule."""
        return self.cap is None and self.sinks is None

    def scores(
        self,
        query: Float[Tensor, "query head width"],
        key: Float[Tensor, "key kv_head width"],
        visible: Bool[Tensor, "query key"],
    ) -> Float[Tensor, "head query key"]:
        grouped = rearrange(query.float(), "query (kv group) width -> kv (group query) width", kv=key.shape[1])
        scores = grouped * self.scale @ rearrange(key.float(), "key kv width -> kv width key")
        scores = rearrange(capped(scores, self.cap), "kv (group query) key -> (kv group) query key", query=len(query))
        return scores.masked_fill_(~visible, -torch.inf)

    def pattern(self, scores: Float[Tensor, "head query key"]) -> Float[Tensor, "head query key"]:
        if self.sinks is None:
            return scores.softmax(-1)
        sinks = self.sinks.detach().to(scores)[:, None, None].expand(-1, scores.shape[1], 1)
        return torch.cat([scores, sinks], dim=-1).softmax(-1)[..., :-1]


def capped(values: Tensor, cap: float | None) -> Tensor:
    """Bend values to lie within a soft cap. TransformerLens writes no cap as None or as a negative number."""
    return cap * torch.tanh(values / cap) if cap and cap > 0 else values


def sees_nothing(scores: Float[Tensor, "*rows key"]) -> Bool[Tensor, "*rows 1"]:
    """Mark the queries whose every key is masked, as when an edit hides a whole window. They attend to nothing."""
    return scores.amax(-1, keepdim=True) <= torch.finfo(scores.dtype).min / 2
