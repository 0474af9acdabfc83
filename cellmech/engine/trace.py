"""What to run, and what a run leaves behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.attention_rules import AttentionRule
from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.edits import Edit, attention_edits
from cellmech.engine.sites import SITES
from cellmech.errors import ModelError, NotApplicableError

Keep = frozenset[str | tuple[str, int]]
"""The sites to record: a name for every layer, or a name with one layer."""

CACHE: Keep = frozenset({"key", "value"})
# All that the analyses of a study share. Other sites are kept only by the runs that ask for them.
EVERYTHING: Keep = CACHE | {"residual", "query", "z", "experts"}


@dataclass(frozen=True, eq=False)
class Run:
    """A run describes a forward pass to make. `base` and `shared` save work, and never change the outcome.

    `base` is an earlier run of similar tokens, with none, the first or all of these edits. Without one,
    the first `shared` tokens are computed once for all runs that begin with them. `keep` names the sites to
    record. The last `answered` tokens are an answer that follows the prompt, which only a user's hooks need to know.
    With `stop`, only the blocks below that layer are needed, so the run has no logits and cannot be a base.
    """

    tokens: Sequence[int]
    edits: Sequence[Edit] = ()
    base: "Trace | None" = None
    keep: Keep = frozenset()
    shared: int = 0
    answered: int = 0
    stop: int | None = None


@dataclass(eq=False)
class Trace:
    """A trace holds the activations of one run.

    `trace[site, layer]` has the site's layout in `sites.SITES`, with the token's axis first. The residual's layer is
    the block that it enters, and `n_layers` is the last block's output.
    """

    adapter: Adapter
    tokens: tuple[int, ...]
    edits: Sequence[Edit]
    keep: Keep
    room: int = 0
    answered: int = 0
    stop: int | None = None
    start: int = 0
    """Before this position the run was not computed, since it equals its base."""
    buffers: dict[tuple[str, int], Tensor] = field(default_factory=dict)
    final: Float[Tensor, " d_model"] = field(default_factory=lambda: torch.empty(0))
    # Only plain passes fill this, since a user's hook on the unembedding may change it.
    logits: Float[Tensor, " vocab"] | None = None
    # A packed pass notes each layer's rule, by which its pattern is rebuilt. A plain one notes how to read it again.
    rules: dict[int, AttentionRule] = field(default_factory=dict)
    read_pattern: "Callable[[Trace, int, list[int]], Tensor] | None" = None

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, place: tuple[str, int]) -> Tensor:
        return self.held(*place).to(self.adapter.device)

    def keeps(self, site: str, layer: int) -> bool:
        return site in self.keep or (site, layer) in self.keep

    def covers(self, keep: Keep) -> bool:
        """Say whether this trace keeps all of `keep`."""
        return all(isinstance(place, tuple) and self.keeps(*place) for place in keep - self.keep)

    def held(self, site: str, layer: int) -> Tensor:
        """Return an activation on its own layer's device, which may not be the model's first."""
        if (site, layer) not in self.buffers and self.keeps(site, layer) and SITES[site].hook:
            if SITES[site].needs_heads:
                self.adapter.require_heads()
            raise NotApplicableError(f"TransformerLens has no working hook on this model's {site} in layer {layer}.")
        return self.buffers[site, layer][: len(self)]

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers.values())

    def write(self, site: str, layer: int, start: int, activation: Tensor) -> None:
        if (site, layer) not in self.buffers:
            self.buffers[site, layer] = activation.new_empty(len(self) + self.room, *activation.shape[1:])
        self.buffers[site, layer][start : start + len(activation)] = activation

    def rows(self, site: str, layer: int, positions: Sequence[int]) -> Tensor:
        """Return some tokens' rows of any site, the pattern included, with the token's axis first."""
        if site == "pattern":
            return self.attention(layer, positions).transpose(0, 1)
        if isinstance(positions, range):
            return self[site, layer][positions.start : positions.stop : positions.step]
        return self[site, layer][list(positions)]

    def attention(self, layer: int, queries: Sequence[int]) -> Float[Tensor, "head query key"]:
        """Return the attention weights of some positions, made on demand so that no trace holds them all."""
        rows = list(queries)
        if ("pattern", layer) in self.buffers:
            return self["pattern", layer][rows].transpose(0, 1).float()
        if self.read_pattern is not None:
            return self.read_pattern(self, layer, rows)
        if attention_edits(self.edits, layer):
            raise ValueError("Edited attention cannot be rebuilt from queries and keys.")
        rule, positions = self.rules[layer], torch.arange(len(self), device=self.adapter.device)
        visible = rule.reach.sees(positions[rows], positions)
        return rule.pattern(rule.scores(self["query", layer][rows], self["key", layer], visible))


def kept_sites(keep: Keep) -> set[str]:
    """Name the sites that are kept in any layer."""
    return {place if isinstance(place, str) else place[0] for place in keep}


def next_logits(traces: Sequence[Trace], tokens: Sequence[Sequence[int]] | None = None) -> Float[Tensor, "run choice"]:
    """Return the logits that plain passes recorded, or else unembed the last state of each run."""
    if any(trace.stop is not None for trace in traces):
        raise ValueError("A run that stops early has no logits.")
    chosen = None if tokens is None else torch.tensor(tokens)
    recorded = [trace.logits for trace in traces if trace.logits is not None]
    if len(recorded) == len(traces):
        logits = torch.stack(recorded)
        if chosen is not None:
            logits = logits.gather(1, chosen.to(logits.device))
    else:
        logits = traces[0].adapter.logits(torch.stack([trace.final for trace in traces]), chosen)
    if not logits.isfinite().all():
        raise ModelError("The model's logits are not finite; try bfloat16 or float32.")
    return logits
