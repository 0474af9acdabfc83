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
    """Say whether the model has tables of RoPE. Not every layer need use them."""
    if not hasattr(model, "original_model"):
        return model.cfg.positional_embedding_type == "rotary"
    return hasattr(model, "rotary_emb")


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


def _tables(model: Any, layer: int, vectors: Vectors, positions: Int[Tensor, " token"], length: int) -> list[Tensor]:
    """Ask a bridge for a layer's tables at these positions: one of complex numbers, or the cosines and the sines."""
    rotary, options = model.rotary_emb.original_component, {}
    if "layer_type" in inspect.signature(rotary.forward).parameters:
        options["layer_type"] = model.original_model.config.get_text_config().layer_types[layer]
    # LongRoPE and dynamic scaling choose their frequencies by the last position that they are shown.
    shown = torch.cat([positions, positions.new_tensor([length - 1])]).to(vectors.device)
    tables = rotary(vectors, shown[None], **options)
    return [table[:, :-1].to(vectors.device) for table in ([tables] if isinstance(tables, Tensor) else tables)]


def _turning_part(attention: Any, width: int) -> slice:
    """Find the part of a head that the layer hands to its rotation, which may itself leave some of that alone."""
    if latent := getattr(attention, "qk_rope_head_dim", None):
        return slice(width - latent, width)
    return slice(getattr(attention, "rotary_ndims", width))


def turn(
    model: Any, layer: int, vectors: Vectors, positions: Int[Tensor, " token"], length: int, undo: bool = False
) -> Vectors:
    """Apply a layer's RoPE to float32 queries or keys, or take it off them, as in a prompt of `length` tokens."""
    if not hasattr(model, "original_model"):
        return turn_hooked(model.blocks[layer].attn, vectors, positions, undo)
    attention = model.blocks[layer].attn.original_component
    tables = _tables(model, layer, vectors, positions, length)
    heads = vectors.transpose(0, 1)[None].clone()
    turning = heads[..., _turning_part(attention, heads.shape[-1])]
    if tables[0].is_complex():
        pairs = torch.view_as_complex(turning.unflatten(-1, (-1, 2)).contiguous())
        turned = torch.view_as_real(pairs * (torch.reciprocal(tables[0]) if undo else tables[0])).flatten(-2)
    else:
        # Only the architecture's own function knows which coordinates it pairs.
        architecture: Any = inspect.getmodule(type(attention))
        turned, _ = architecture.apply_rotary_pos_emb(turning, turning, *(_inverse(*tables) if undo else tables))
    turning.copy_(turned)
    return heads[0].transpose(0, 1)
