"""The sites at which a run can be edited or recorded, in one table."""

from dataclasses import dataclass
from enum import Enum, auto

from cellmech.errors import check_choice


class Part(Enum):
    """Each site lies in one of these parts of a block."""

    STREAM = auto()
    SUBLAYER = auto()
    PROJECTIONS = auto()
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

    @property
    def needs_heads(self) -> bool:
        return self.part not in (Part.STREAM, Part.SUBLAYER, Part.ROUTING)

    @property
    def is_within_block(self) -> bool:
        """This is true if a packed pass sees the site only by attaching a hook, which it does on demand."""
        return self.part in (Part.SUBLAYER, Part.PROJECTIONS)

    @property
    def axes(self) -> list[str]:
        return self.layout.split()

    @property
    def token_axis(self) -> int:
        return self.axes.index("token")


# These are in the order in which a block reaches them. The residual is the stream as it enters the block.
# q, k and v come straight from their projections, and the query, key and value are what attention is given:
# after any norm, clipping and RoPE. The sublayers' outputs are as added to the stream, after any multiplier.
# The router's are logits, which an edit must leave finite, and the experts are the numbers of those chosen.
SITES = {
    "residual": Site(Part.STREAM, "token d_model", "hook_resid_pre"),
    "q": Site(Part.PROJECTIONS, "token head width", "attn.hook_q"),
    "k": Site(Part.PROJECTIONS, "token kv_head width", "attn.hook_k"),
    "v": Site(Part.PROJECTIONS, "token kv_head width", "attn.hook_v"),
    "query": Site(Part.ATTENTION_INPUTS, "token head width", "attn.hook_rot_q", unrotated_hook="attn.hook_q"),
    "key": Site(Part.ATTENTION_INPUTS, "token kv_head width", "attn.hook_rot_k", unrotated_hook="attn.hook_k"),
    "value": Site(Part.ATTENTION_INPUTS, "token kv_head width", "attn.hook_v"),
    "scores": Site(Part.ATTENTION_WEIGHTS, "head token key", "attn.hook_attn_scores"),
    "pattern": Site(Part.ATTENTION_WEIGHTS, "head token key", "attn.hook_pattern"),
    "z": Site(Part.ATTENTION_OUTPUT, "token head width", "attn.hook_z"),
    "attn_out": Site(Part.SUBLAYER, "token d_model", "hook_attn_out"),
    "resid_mid": Site(Part.SUBLAYER, "token d_model", "hook_resid_mid"),
    "router": Site(Part.ROUTING, "token expert", None),
    "experts": Site(Part.ROUTING, "token choice", None),
    "mlp_out": Site(Part.SUBLAYER, "token d_model", "hook_mlp_out"),
}

# The residual stream at layer `n_layers` enters no block, so it is read where it leaves the last one.
BLOCK_OUTPUT_HOOK = "hook_resid_post"

# TransformerLens's name for each site that a user can patch.
NAMES = {
    "resid_pre": "residual",
    "resid_mid": "resid_mid",
    "resid_post": "residual",
    "attn_out": "attn_out",
    "mlp_out": "mlp_out",
    "z": "z",
    "q": "q",
    "k": "k",
    "v": "v",
    "rot_q": "query",
    "rot_k": "key",
    "pattern": "pattern",
}


def locate(name: str, layer: int) -> tuple[str, int]:
    """Return the site and the layer at which the engine holds what TransformerLens calls `name` in one block."""
    check_choice("site", name, list(NAMES))
    return NAMES[name], layer + 1 if name == "resid_post" else layer
