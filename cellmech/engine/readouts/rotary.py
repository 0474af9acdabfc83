"""The model's own RoPE, applied to queries and keys at any positions, or taken off them."""

import inspect
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

Vectors = Float[Tensor, "token head width"]


def _inverse(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Return the tables that undo a rotation. YaRN folds a gain into them, so that is more than a change of sign."""
    gain = torch.square(cos) + torch.square(sin)
    return cos / gain, -sin / gain


def has_rope(model: Any) -> bool:
    """Say whether every layer rotates, and by the same table."""
    if not hasattr(model, "original_model"):
        return model.cfg.positional_embedding_type == "rotary"
    rotary = getattr(model, "rotary_emb", None)
    per_layer = hasattr(model.original_model.config, "no_rope_layers") or hasattr(rotary, "layer_types")
    return rotary is not None and not per_layer


def turn_hooked(attn: Any, vectors: Vectors, positions: Int[Tensor, " token"], undo: bool = False) -> Vectors:
    """Rotate as one attention layer of a `HookedTransformer` does."""
    if (last := int(positions.max())) >= len(attn.rotary_cos):
        # The tables grow on demand, and rotating something at a position is how to demand it.
        attn.apply_rotary(vectors[None, :1], last)
    at = positions.to(attn.rotary_cos.device)
    cos, sin = (table[at, None].to(vectors) for table in (attn.rotary_cos, attn.rotary_sin))
    if undo:
        cos, sin = _inverse(cos, sin)
    turning, rest = vectors[..., : cos.shape[-1]], vectors[..., cos.shape[-1] :]
    return torch.cat([turning * cos + attn.rotate_every_two(turning) * sin, rest], dim=-1)


def turn(model: Any, vectors: Vectors, positions: Int[Tensor, " token"], undo: bool = False) -> Vectors:
    """Apply the model's own RoPE to float32 queries or keys, or take it off them."""
    if not hasattr(model, "original_model"):
        return turn_hooked(model.blocks[0].attn, vectors, positions, undo)
    architecture: Any = inspect.getmodule(type(model.blocks[0].attn.original_component))
    rope = model.rotary_emb(vectors, positions[None].to(vectors.device))
    heads = vectors.transpose(0, 1)[None].clone()
    if isinstance(rope, Tensor):
        turning = heads[..., -model.original_model.config.qk_rope_head_dim :]
        turned = architecture.apply_rotary_emb(turning, turning, torch.reciprocal(rope) if undo else rope)
    else:
        turning = heads[..., : rope[0].shape[-1]]
        turned = architecture.apply_rotary_pos_emb(turning, turning, *(_inverse(*rope) if undo else rope))
    turning.copy_(turned[0])
    return heads[0].transpose(0, 1)
