"""The adapter for `HookedTransformer`, TransformerLens 3's own implementation."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from cellmech.engine.attention_rules import AttentionRule, Reach
from cellmech.engine.backends.adapter import Adapter, Blocks, Mixer, NotPackable, forwards_replaced
from cellmech.engine.readouts.rotary import has_rope, turn_hooked


class HookedAdapter(Adapter):
    backend = "hooked"

    def embedding(self) -> Float[Tensor, "vocab d_model"]:
        return self.model.W_E

    @property
    def length_limits(self) -> list[int]:
        cfg = self.model.cfg
        return [cfg.window_size] if cfg.use_local_attn else []

    def _refuse_variants(self) -> None:
        cfg = self.model.cfg
        if cfg.use_split_qkv_input or cfg.use_attn_in:
            raise NotPackable("it splits its attention inputs by head")
        if cfg.positional_embedding_type not in ("standard", "rotary"):
            raise NotPackable(f"it marks positions by {cfg.positional_embedding_type}")
        if cfg.use_logn_attn or cfg.use_dynamic_ntk_rope or cfg.attention_dir != "causal":
            raise NotPackable("its attention depends on the length of the whole prompt")

    def _rule(self, layer: int) -> AttentionRule:
        attn, cfg = self.model.blocks[layer].attn, self.model.cfg
        return AttentionRule(
            1 / float(attn.attn_scale),
            Reach(window=cfg.window_size if attn.attn_type == "local" else None),
            cfg.attn_scores_soft_cap if cfg.attn_scores_soft_cap > 0 else None,
            attn.sinks if cfg.use_attention_sinks else None,
        )

    def _attention(
        self, layer: int, positions: Tensor, mixer: Mixer, query_input: Tensor, **inputs: Any
    ) -> Float[Tensor, "1 token d_model"]:
        attn, cfg = self.model.blocks[layer].attn, self.model.cfg
        projected = attn.calculate_qkv_matrices(query_input, inputs["key_input"], inputs["value_input"])
        query, key, value = (part[0] for part in projected)
        # A norm that is wider than one head is applied outside `calculate_qkv_matrices`.
        if getattr(attn, "q_norm", None) is not None and len(attn.q_norm.w) > cfg.d_head:
            query = attn.q_norm(query.flatten(1)[None]).view_as(query)
            key = attn.k_norm(key.flatten(1)[None]).view_as(key)
        if cfg.clip_qkv is not None:
            query, key, value = (part.clamp(-cfg.clip_qkv, cfg.clip_qkv) for part in (query, key, value))
        if has_rope(self.model):
            query, key = (turn_hooked(attn, part, positions[: len(part)]) for part in (query, key))
        z = mixer.visit("z", layer, mixer.mix(layer, query, key, value, self._rule(layer)))
        return torch.addmm(attn.b_O, z.flatten(1).to(attn.W_O.dtype), attn.W_O.flatten(0, 1))[None]

    @contextmanager
    def blocks(self, tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"], mixer: Mixer) -> Iterator[Blocks]:
        self._refuse_variants()
        embedded = self.model.embed(tokens[None])[0]
        if not has_rope(self.model):
            embedded = embedded + self.model.W_pos[positions]

        def run(layer: int, residual: Tensor) -> Tensor:
            block = self.model.blocks[layer]
            return block(residual[None].to(block.attn.W_O.device))[0]

        forwards = [
            (block.attn, partial(self._attention, layer, positions, mixer))
            for layer, block in enumerate(self.model.blocks)
        ]
        with forwards_replaced(forwards):
            yield Blocks(embedded, run)

    @property
    def has_rotated_hooks(self) -> bool:
        return has_rope(self.model)

    @property
    def stop_tokens(self) -> set[int]:
        return {*getattr(self.model, "generation_stop_tokens", ()), self.model.tokenizer.eos_token_id} - {None}
