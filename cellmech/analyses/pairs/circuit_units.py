"""What a circuit is made of: whole heads, or nodes, which are heads at regions."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.pairs.attribution import Regions
from cellmech.engine.edits import Edit
from cellmech.engine.sweeps import Contrast
from cellmech.errors import Excluded, InputError
from cellmech.results.heads import matched_random
from cellmech.results.nodes import Node
from cellmech.results.result import Head
from cellmech.tasks.pairs import EncodedPair, Pair
from cellmech.tasks.tokens import common_length

Unit = TypeVar("Unit", bound=Head | Node)


class Units(ABC, Generic[Unit]):
    """These are all the parts of a model that a search can keep or replace, listed in `every`."""

    every: list[Unit]

    @abstractmethod
    def patch(self, contrast: Contrast, units: Sequence[Unit]) -> list[Edit]:
        """Make the edits that give some units the donor's outputs."""

    @abstractmethod
    def matched(self, units: Sequence[Unit], seed: object) -> list[Unit]:
        """Draw a random control for some units: as many others, from the same places."""

    def all_but(self, units: Collection[Unit]) -> list[Unit]:
        kept = set(units)
        return [unit for unit in self.every if unit not in kept]


class WholeHeads(Units[Head]):
    def __init__(self, analysis: Analysis) -> None:
        self._n_heads = analysis.adapter.n_heads
        self.every = [Head(layer, head) for layer in analysis.layers for head in range(self._n_heads)]

    def patch(self, contrast: Contrast, units: Sequence[Head]) -> list[Edit]:
        return contrast.everywhere(units)

    def matched(self, units: Sequence[Head], seed: object) -> list[Head]:
        return matched_random(units, self._n_heads, seed)


def _masked(contrast: Contrast, layer: int, mask: Bool[Tensor, "position head"]) -> Edit:
    """Make one edit for all of a layer's nodes, which is far cheaper than one for each."""

    def apply(z: Tensor, start: int) -> Tensor:
        return torch.where(mask[start:, :, None].to(z.device), contrast.donor["z", layer][start:].to(z), z)

    return Edit("z", layer, apply, int(mask.any(1).nonzero()[0]))


class Nodes(Units[Node]):
    """These are the nodes that can have an effect in at least one of some pairs.

    Before the first token in which the prompts differ, both runs are the same. And only the last token reads the last
    layer's heads. `names` has the regions that are left.
    """

    def __init__(self, analysis: Analysis, pairs: Sequence[Pair], regions: Regions) -> None:
        if regions.is_whole:
            raise InputError(
                'These pairs have no regions in common, which unit="head-region" needs. Use table pairs of one change '
                "and protocol, or text pairs that are equally long or have named regions."
            )
        self._regions, self._n_heads = regions, analysis.adapter.n_heads
        self._column = {number: column for column, number in enumerate(regions.names)}
        self.shape = len(analysis.layers), self._n_heads, len(regions.names)
        differing: set[int] = set()
        ending: set[int] = set()
        for pair in pairs:
            with suppress(Excluded):
                encoded = pair.encode(analysis.encoder)
                spans = self._differing(encoded)
                differing.update(spans)
                ending.update(number for number, span in spans.items() if span.stop == len(encoded))
        self.names = {number: regions.names[number] for number in sorted(differing)}
        self.every = []
        for layer in analysis.layers:
            numbers = sorted(ending if layer == analysis.layers[-1] else differing)
            self.every += [Node(layer, head, number) for head in range(self._n_heads) for number in numbers]

    def spans(self, pair: EncodedPair) -> dict[int, range]:
        """Give the positions of each region in one pair."""
        return dict(zip(self._regions.names, self._regions.spans(pair), strict=True))

    def _differing(self, pair: EncodedPair) -> dict[int, range]:
        first = common_length(pair.clean.ids, pair.corrupt.ids)
        return {number: span for number, span in self.spans(pair).items() if span and span.stop > first}

    def index(self, nodes: Sequence[Node]) -> tuple[list[int], list[int], list[int]]:
        """Locate some nodes in an array of (layer, head, region)."""
        return [n.layer for n in nodes], [n.head for n in nodes], [self._column[n.region] for n in nodes]

    def grid(self, nodes: Sequence[Node]) -> Bool[np.ndarray, "layer head region"]:
        marked = np.zeros(self.shape, bool)
        marked[self.index(nodes)] = True
        return marked

    def by_position(self, pair: EncodedPair, values: np.ndarray) -> Float[Tensor, "... position head"]:
        """Give each of a pair's positions its region's value, from values that end in (head, region)."""
        return self._membership(pair) @ torch.from_numpy(values).float().mT

    def by_region(self, pair: EncodedPair, values: Float[Tensor, "... position head"]) -> np.ndarray:
        """Sum values over each region's positions, so that they end in (head, region)."""
        return (values.mT @ self._membership(pair)).numpy()

    def _membership(self, pair: EncodedPair) -> Float[Tensor, "position region"]:
        member = torch.zeros(len(pair), len(self._column))
        for column, span in enumerate(self.spans(pair).values()):
            member[span.start : span.stop, column] = 1
        return member

    def patch(self, contrast: Contrast, units: Sequence[Node]) -> list[Edit]:
        marked = self.by_position(contrast.pair, self.grid(units)) > 0
        marked[:, : contrast.first] = False
        return [_masked(contrast, layer, mask) for layer, mask in enumerate(marked) if mask.any()]

    def matched(self, units: Sequence[Node], seed: object) -> list[Node]:
        drawn = []
        for region in sorted({node.region for node in units}):
            heads = [(node.layer, node.head) for node in units if node.region == region]
            drawn += [Node(*head, region) for head in matched_random(heads, self._n_heads, (seed, region))]
        return drawn
