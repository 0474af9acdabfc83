"""The sites at which a run can be edited or recorded, in one table."""

from dataclasses import dataclass
from enum import Enum, auto


class Part(Enum):
    """Each site lies in one of these parts of a block."""

    STREAM = auto()
    ATTENTION_INPUTS = auto()
    ATTENTION_WEIGHTS = auto()
    ATTENTION_OUTPUT = auto()
    ROUTING = auto()


@dataclass(frozen=True)
class Site:
    """A site is one activation that every block has, or for routing, every block with experts."""

    part: Part
    layout: str
    """These are the axes that an edit sees, after any batch axis. A trace holds the token's axis first."""
    hook: str | None
    """TransformerLens has this name for it under `blocks.N.`. Sites without one come from `Adapter.routing`."""
    unrotated_hook: str | None = None
    """This name stands in for `hook` on a model that has no hook on whole queries and keys after RoPE."""
    packs: bool = True
    """A run that is edited here can share one attention call with other runs."""

    @property
    def needs_heads(self) -> bool:
        return self.part not in (Part.STREAM, Part.ROUTING)

    @property
    def token_axis(self) -> int:
        return self.layout.split().index("token")


# The residual is the stream as it enters the block. Queries and keys are after any norm and after RoPE.
# The router's are logits, which an edit must leave finite, and the experts are the numbers of those chosen.
SITES = {
    "residual": Site(Part.STREAM, "token d_model", "hook_resid_pre"),
    "query": Site(Part.ATTENTION_INPUTS, "token head width", "attn.hook_rot_q", unrotated_hook="attn.hook_q"),
    "key": Site(Part.ATTENTION_INPUTS, "token kv_head width", "attn.hook_rot_k", unrotated_hook="attn.hook_k"),
    "value": Site(Part.ATTENTION_INPUTS, "token kv_head width", "attn.hook_v"),
    "scores": Site(Part.ATTENTION_WEIGHTS, "head token key", "attn.hook_attn_scores", packs=False),
    "pattern": Site(Part.ATTENTION_WEIGHTS, "head token key", "attn.hook_pattern", packs=False),
    "z": Site(Part.ATTENTION_OUTPUT, "token head width", "attn.hook_z"),
    "router": Site(Part.ROUTING, "token expert", None),
    "experts": Site(Part.ROUTING, "token choice", None),
}

# The residual stream at layer `n_layers` enters no block, so it is read where it leaves the last one.
BLOCK_OUTPUT_HOOK = "hook_resid_post"
