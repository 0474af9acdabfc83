"""The adapter for `HookedTransformer`, TransformerLens 3's own implementation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from cellmech.engine.backends.adapter import (
    Adapter,
    Mixer,
    NotPackable,
    forwards_replaced,
)
from cellmech.engine.readouts.rotary import has_rope, turn_hooked

# These normalise queries and keys across all heads at once, outside `calculate_qkv_matrices`.
_JOINT_QK_NORM = ("OlmoeForCausalLM", "Olmo2ForCausalLM", "Olmo3ForCausalLM")


class HookedAdapter(Adapter):
    backend = "hooked"

    def embedding(self) -> Float[Tensor, "vocab d_model"]:
        return self.model.W_E

    def score_scale(self, layer: int) -> float:
        return 1 / float(self.model.blocks[layer].attn.attn_scale)

    def embed(self, tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"]) -> Float[Tensor, "token d_model"]:
        residual = self.model.embed(tokens[None])[0]
        return residual if has_rope(self.model) else residual + self.model.W_pos[positions]

    def _refuse_variants(self, length: int) -> None:
        cfg = self.model.cfg
        if cfg.use_local_attn and cfg.window_size < length:
            raise NotPackable("the prompt is longer than the model's sliding window")
        if cfg.use_split_qkv_input or cfg.use_attn_in or cfg.attn_scores_soft_cap > 0:
            raise NotPackable("the model splits its attention inputs by head or caps its scores")

    def _attention(
        self, layer: int, positions: Tensor, mixer: Mixer, query_input: Tensor, **inputs: Any
    ) -> Float[Tensor, "1 token d_model"]:
        attn, cfg = self.model.blocks[layer].attn, self.model.cfg
        projected = attn.calculate_qkv_matrices(query_input, inputs["key_input"], inputs["value_input"])
        query, key, value = (part[0] for part in projected)
        if cfg.original_architecture in _JOINT_QK_NORM:
            query = attn.q_norm(query.flatten(1)[None]).view_as(query)
            key = attn.k_norm(key.flatten(1)[None]).view_as(key)
        if cfg.clip_qkv is not None:
            query, key, value = (part.clamp(-cfg.clip_qkv, cfg.clip_qkv) for part in (query, key, value))
        if has_rope(self.model):
            query, key = (turn_hooked(attn, part, positions[: len(part)]) for part in (query, key))
        z = mixer(layer, query, key, value)
        return torch.addmm(attn.b_O, z.flatten(1).to(attn.W_O.dtype), attn.W_O.flatten(0, 1))[None]

    @contextmanager
    def blocks(self, positions: Int[Tensor, " token"], mixer: Mixer) -> Iterator[Callable[..., Tensor]]:
        self._refuse_variants(int(positions.max()) + 1)

        def run(layer: int, residual: Tensor) -> Tensor:
            block = self.model.blocks[layer]
            return block(residual[None].to(block.attn.W_O.device))[0]

        forwards = [
            (block.attn, partial(self._attention, layer, positions, mixer))
            for layer, block in enumerate(self.model.blocks)
        ]
        with forwards_replaced(forwards):
            yield run

    @property
    def has_rotated_hooks(self) -> bool:
        return has_rope(self.model)

    @property
    def stop_tokens(self) -> set[int]:
        return {*getattr(self.model, "generation_stop_tokens", ()), self.model.tokenizer.eos_token_id} - {None}
