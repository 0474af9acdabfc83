"""The adapter for `TransformerBridge`, which wraps a transformers model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import AttentionInterface

from cellmech.engine.backends.adapter import (
    Adapter,
    Mixer,
    Model,
    NotPackable,
    forwards_replaced,
)
from cellmech.engine.packing.cpu_kernels import cpu_forwards
from cellmech.engine.sites import SITES, Part

# These pass any sliding window to their attention function, which refuses it, and have no other rule for long prompts.
_LENGTH_BLIND = ("gpt2", "llama", "qwen2", "qwen3", "qwen3_moe", "olmoe", "granitemoe", "deepseek_v2")
_FIXED_ROPES = ("default", "linear", "llama3", "yarn")


def _attend(
    module: nn.Module,
    query: Float[Tensor, "1 head token width"],
    key: Float[Tensor, "1 kv_head token width"],
    value: Float[Tensor, "1 kv_head token width"],
    attention_mask: None,
    *,
    mix: Callable[[Tensor, Tensor, Tensor], Tensor],
    length: int,
    **options: Any,
) -> tuple[Float[Tensor, "1 token head width"], None]:
    if (options.get("sliding_window") or length) < length:
        raise NotPackable("the prompt is longer than the model's sliding window")
    if options.get("softcap") is not None or options.get("s_aux") is not None:
        raise NotPackable("the model caps its attention scores or has attention sinks")
    return mix(*(part[0].transpose(0, 1) for part in (query, key, value)))[None], None


AttentionInterface.register("cellmech", _attend)


def _fused(attention: Any, normed: Tensor) -> Tensor:
    return torch.cat([part(normed).flatten(2) for part in (attention.q, attention.k, attention.v)], dim=-1)


class BridgeAdapter(Adapter):
    backend = "bridge"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.config = model.original_model.config
        self._latent = hasattr(self.config, "kv_lora_rank")

    @property
    def same_at_any_length(self) -> bool:
        rope = getattr(self.config, "rope_parameters", None) or {}
        return self.config.model_type in _LENGTH_BLIND and rope.get("rope_type", "default") in _FIXED_ROPES

    def embedding(self) -> Float[Tensor, "vocab d_model"]:
        return self.model.original_model.get_input_embeddings().weight

    def _attention(self, layer: int) -> Any:
        return self.model.blocks[layer].attn.original_component

    def score_scale(self, layer: int) -> float:
        return self._attention(layer).scaling

    def embed(self, tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"]) -> Float[Tensor, "token d_model"]:
        residual = self.model.embed(tokens[None]) * getattr(self.config, "embedding_multiplier", 1.0)
        if hasattr(self.model, "pos_embed"):
            residual = residual + self.model.pos_embed(positions[None])
        return residual[0]

    @cached_property
    def _devices(self) -> list[torch.device]:
        return [next(block.parameters()).device for block in self.model.blocks]

    @cached_property
    def _cpu_forwards(self) -> list[tuple[nn.Module, Callable[..., Tensor]]]:
        return [replacement for block in self.model.blocks for replacement in cpu_forwards(block, self.copy_experts)]

    @contextmanager
    def blocks(self, positions: Int[Tensor, " token"], mixer: Mixer) -> Iterator[Callable[..., Tensor]]:
        length = int(positions.max()) + 1
        rotary = getattr(self.model, "rotary_emb", None)
        rope = None if rotary is None else rotary(self.embedding()[:1], positions[None])

        def run(layer: int, residual: Tensor) -> Tensor:
            residual = residual.to(self._devices[layer])

            def cut(table: Tensor) -> Tensor:
                return table[:, : len(residual)].to(residual.device)

            options = {}
            if rope is not None:
                options["position_embeddings"] = tuple(map(cut, rope)) if type(rope) is tuple else cut(rope)
            output = self.model.blocks[layer](residual[None], attention_mask=None, **options)
            return (output[0] if isinstance(output, tuple) else output)[0]

        # The bridge computes attention itself, densely. The wrapped module hands its queries, keys and
        # values to a registered function instead, after whatever norms and rotation the architecture has.
        forwards: list[tuple[nn.Module, Callable[..., Any]]] = []
        for layer, block in enumerate(self.model.blocks):
            wrapped = partial(self._attention(layer).forward, mix=partial(mixer, layer), length=length)
            forwards.append((block.attn, wrapped))
        # The bridge splits a fused projection in three, and leaves the fused one unusable.
        for block in self.model.blocks:
            if "qkv" in block.attn.submodules:
                forwards.append((block.attn.submodules["qkv"], partial(_fused, block.attn)))
        forwards += self._cpu_forwards
        config = self._attention(0).config
        implementation = config._attn_implementation
        try:
            config._attn_implementation = "cellmech"
            with forwards_replaced(forwards):
                yield run
        finally:
            config._attn_implementation = implementation

    @property
    def has_rotated_hooks(self) -> bool:
        return hasattr(self.model, "rotary_emb") and not self._latent

    def by_position(self, site: str, activation: Tensor) -> Tensor:
        if self._latent and SITES[site].part is Part.ATTENTION_INPUTS:
            return activation.transpose(1, 2)
        return super().by_position(site, activation)

    @property
    def stop_tokens(self) -> set[int]:
        stops = self.model.original_model.generation_config.eos_token_id
        return {*(stops if isinstance(stops, list) else [stops]), self.model.tokenizer.eos_token_id} - {None}
