"""The adapter for `TransformerBridge`, which wraps a transformers model."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from cellmech.engine.backends import lengths
from cellmech.engine.backends.adapter import Adapter, Blocks, Mixer, Model, NotPackable, forwards_replaced
from cellmech.engine.packing.block_calls import block_calls
from cellmech.engine.packing.cpu_kernels import cpu_forwards
from cellmech.engine.packing.fused_projections import fused_forward, fused_projections, interleaved_groups
from cellmech.engine.packing.interface import handing_over, uses_interface
from cellmech.engine.sites import SITES, Part
from cellmech.errors import ModelError

Forwards = list[tuple[nn.Module, Callable[..., Any]]]


class BridgeAdapter(Adapter):
    backend = "bridge"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.config = model.original_model.config.get_text_config()
        self.has_latent_attention = hasattr(self.config, "kv_lora_rank")
        self._regimes = cache(partial(lengths.rotation_regime, self.config))
        self._refuse_dropped_adapters()

    def _refuse_dropped_adapters(self) -> None:
        """The bridge splits the stored weight of a fused projection, so its own pass lacks any adapter on that."""
        for block in self.model.blocks:
            if any(hasattr(fused, "base_layer") and not fused.merged for fused in fused_projections(block)):
                raise ModelError(
                    "TransformerLens leaves out this model's unmerged adapter on a fused projection; "
                    "merge it first, or give the adapter's folder to cm.load_model."
                )

    @property
    def length_limits(self) -> list[int]:
        return lengths.length_limits(self.config)

    @property
    def longest_row(self) -> int | None:
        return lengths.longest_row(self.config)

    def rotation_regime(self, length: int) -> int:
        return self._regimes(length)

    def forward(self, tokens: Int[Tensor, "1 token"]) -> Float[Tensor, "1 token vocab"]:
        # The bridge's own setting has transformers hold every layer's pattern until the pass ends.
        return self.model(tokens, use_cache=False, output_attentions=False)

    def embedding(self) -> Float[Tensor, "vocab d_model"]:
        return self.model.original_model.get_input_embeddings().weight

    def _attention(self, layer: int) -> Any:
        return self.model.blocks[layer].attn.original_component

    @cached_property
    def _devices(self) -> list[torch.device]:
        return [next(block.parameters()).device for block in self.model.blocks]

    def _refuse_variants(self) -> None:
        if not self.has_heads:
            raise NotPackable("not all of its layers are attention")
        if any(isinstance(module, nn.Conv1d) for module in self.model.blocks[0].modules()):
            raise NotPackable("it mixes tokens by a convolution as well as by attention")
        if getattr(getattr(self.config, "quantization_config", None), "load_in_8bit", False):
            raise NotPackable("its 8-bit products round each token by the other tokens in the row")
        if not uses_interface(self._attention(0)):
            raise NotPackable("its attention does not go through the interface of transformers")

    @cached_property
    def _lasting_forwards(self) -> Forwards:
        """These replacements are the same for every row."""
        self._refuse_variants()
        forwards: Forwards = []
        for block in self.model.blocks:
            forwards += cpu_forwards(block, self.copy_experts)
        if fused := [block.attn for block in self.model.blocks if "qkv" in block.attn.submodules]:
            probe = torch.arange(self.d_model, device=self._devices[0]).sin().to(self.dtype)
            groups = interleaved_groups(fused[0], self.n_heads, probe[None, None])
            forwards += [(attention.submodules["qkv"], fused_forward(attention, groups)) for attention in fused]
        return forwards

    def _visit_z(self, mixer: Mixer, layer: int, projection: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        # Some models gate or norm the heads' outputs on their way to the projection, and `hook_z` comes after that.
        (z,) = inputs
        return mixer.visit("z", layer, z.reshape(z.shape[-2], self.n_heads, -1)).reshape(z.shape)

    def _attend(self, mixer: Mixer, layer: int, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
        """Stand in for the bridge's attention, which is dense. The module that it wraps hands its queries, keys and
        values to the mixer instead, after whatever norms and rotation the architecture has.
        """
        attention = self.model.blocks[layer].attn
        output, *rest = attention.original_component.forward(*arguments, mix=partial(mixer.mix, layer), **options)
        return attention.hook_out(output), *rest

    @contextmanager
    def blocks(self, tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"], mixer: Mixer) -> Iterator[Blocks]:
        blocks, forwards = list(self.model.blocks), list(self._lasting_forwards)
        forwards += [(block.attn, partial(self._attend, mixer, layer)) for layer, block in enumerate(blocks)]
        with handing_over(self.config), forwards_replaced(forwards), ExitStack() as hooks:
            for layer, block in enumerate(blocks):
                visit = partial(self._visit_z, mixer, layer)
                hooks.enter_context(block.attn.o.original_component.register_forward_pre_hook(visit))
            calls = block_calls(self.model.original_model, blocks, tokens, positions)

            def run(layer: int, residual: Tensor) -> Tensor:
                return calls[layer].on(blocks[layer], residual.to(self._devices[layer]))

            yield Blocks(calls[0].residual[0], run)

    @property
    def has_rotated_hooks(self) -> bool:
        attentions = [self.model.blocks[layer].attn for layer in self.attention_layers[:1]]
        return not self.has_latent_attention and all(hasattr(attention, "hook_rot_q") for attention in attentions)

    def _has_heads_first(self, site: str) -> bool:
        return self.has_latent_attention and SITES[site].part in (Part.PROJECTIONS, Part.ATTENTION_INPUTS)

    def by_position(self, site: str, activation: Tensor) -> Tensor:
        return activation.transpose(1, 2) if self._has_heads_first(site) else super().by_position(site, activation)

    def as_hooked(self, site: str, activation: Tensor, shape: tuple[int, ...]) -> Tensor:
        return activation.transpose(1, 2) if self._has_heads_first(site) else super().as_hooked(site, activation, shape)

    @property
    def stop_tokens(self) -> set[int]:
        stops = self.model.original_model.generation_config.eos_token_id
        return {*(stops if isinstance(stops, list) else [stops]), self.model.tokenizer.eos_token_id} - {None}
