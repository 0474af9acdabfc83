"""The pass of path patching in which every head but the sender is frozen.

Frozen heads move nothing between tokens. So one sender at one token is one row, which joins at the sender's layer
and needs no attention at all.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cellmech.engine.attention_rules import AttentionRule
from cellmech.engine.hooking import Hook, attached, hook_on
from cellmech.engine.trace import Trace
from cellmech.errors import InputError

Place = tuple[str, int]
"""A site and a layer."""


class Sending(NamedTuple):
    """One head sends the donor's output at one token."""

    layer: int
    head: int
    position: int


def donated(donor: Trace, patched: Trace, layer: int, positions: Sequence[int]) -> Tensor:
    """Return the donor's heads at some of the patched run's positions. Unequal prompts share only their last."""
    if len(donor) != len(patched) and any(position != len(patched) - 1 for position in positions):
        raise InputError("These prompts differ in length, so only their last tokens can be patched.")
    return donor.held("z", layer)[[position - len(patched) for position in positions]]


class _AllSeen(Exception):
    pass


class FrozenPass:
    """A frozen pass finds what each of `rows`, which must be sorted, makes of the `wanted` places.

    The sites in `frozen` keep the values that they have in `patched`.
    """

    def __init__(
        self, donor: Trace, patched: Trace, rows: Sequence[Sending], wanted: Collection[Place], frozen: Collection[str]
    ) -> None:
        self._donor, self._patched, self._frozen = donor, patched, frozen
        self._layers, self._heads, self._positions = (list(column) for column in zip(*rows, strict=True))
        self._wanted = {(site, layer) for site, layer in wanted if layer >= self._layers[0]}
        self._seen: dict[Place, Tensor] = {}

    def _joining(self, layer: int) -> slice:
        return slice(bisect_left(self._layers, layer), bisect_right(self._layers, layer))

    def run(self) -> dict[Place, Tensor]:
        """Return the wanted activations, each for the leading rows that have joined by its layer."""
        patched, adapter = self._patched, self._patched.adapter
        # The last token never joins. It shows the prompt's length to a model whose rotation depends on that.
        positions = torch.tensor([*self._positions, len(patched) - 1], device=adapter.device)
        tokens = positions.new_tensor(patched.tokens)[positions]
        residual = patched.held("residual", 0)[:0]
        with (
            adapter.evaluating(),
            adapter.blocks(tokens, positions, self) as blocks,
            suppress(_AllSeen),
            attached(adapter.model, self._freezing_mlps()),
        ):
            for layer in range(self._layers[0], adapter.n_layers):
                joining = patched.held("residual", layer)[self._positions[self._joining(layer)]]
                residual = blocks.run(layer, torch.cat([residual.to(joining.device), joining]))
            self.visit("residual", adapter.n_layers, residual)
        return self._seen

    def _freezing_mlps(self) -> list[Hook]:
        def freeze(layer: int, output: Tensor) -> Tensor:
            return self.visit("mlp_out", layer, output[0])[None]

        adapter = self._patched.adapter
        layers = range(self._layers[0], adapter.n_layers) if "mlp_out" in self._frozen else ()
        return [hook_on(adapter, "mlp_out", layer, partial(freeze, layer)) for layer in layers]

    def mix(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        for site, activation in (("query", query), ("key", key), ("value", value)):
            self.visit(site, layer, activation)
        return query.new_zeros(*query.shape[:2], value.shape[-1])

    def visit(self, site: str, layer: int, activation: Tensor) -> Tensor:
        if (site, layer) in self._wanted:
            self._seen[site, layer] = activation
        if len(self._seen) == len(self._wanted):
            raise _AllSeen
        if site not in self._frozen:
            return activation
        held = self._patched.held(site, layer)[self._positions[: len(activation)]]
        if site == "z":
            rows = self._joining(layer)
            sent, heads = donated(self._donor, self._patched, layer, self._positions[rows]), self._heads[rows]
            held[rows][range(len(heads)), heads] = sent[range(len(heads)), heads]
        return held.to(activation)
