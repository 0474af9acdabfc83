"""Patching sweeps: many small changes to one run, each scored by two logits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.edits import Edit, by_layer, edit_residual, fill_heads, replace_heads
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run, Trace
from cellmech.tasks.pairs import EncodedPair
from cellmech.tasks.tokens import common_length

Direction = Literal["denoise", "noise"]


@dataclass(frozen=True)
class Contrast:
    """A contrast holds both runs of a pair. Denoising patches clean into corrupt, and noising corrupt into clean."""

    pair: EncodedPair
    clean: Trace
    corrupt: Trace
    direction: Direction

    @property
    def donor(self) -> Trace:
        return self.clean if self.direction == "denoise" else self.corrupt

    @property
    def patched(self) -> Trace:
        return self.corrupt if self.direction == "denoise" else self.clean

    @cached_property
    def first(self) -> int:
        """The two prompts begin to differ at this position."""
        return common_length(self.clean.tokens, self.corrupt.tokens)

    def everywhere(self, heads: Iterable[tuple[int, int]]) -> list[Edit]:
        """Make the edits that patch some heads at all positions."""

        def donated(layer: int, start: int, count: int) -> Tensor:
            return self.donor["z", layer][start : start + count]

        return [fill_heads(layer, own, partial(donated, layer), self.first) for layer, own in by_layer(heads).items()]

    def at(self, head: tuple[int, int], positions: Iterable[int]) -> list[Edit]:
        """Make the edits that patch one head at some positions."""
        layer, number = head
        differing = [position for position in positions if position >= self.first]
        if not differing:
            return []
        return [replace_heads(layer, [number], differing, self.donor["z", layer][differing])]

    def residual_patches(self, layer: int, spans: Sequence[range]) -> list[list[Edit]]:
        """Make the edits that patch the residual stream in each span.

        Leading tokens that already hold the donor's value need none.
        """
        donor = self.donor["residual", layer]
        differs = (donor != self.patched["residual", layer]).any(-1).tolist()
        patches: list[list[Edit]] = []
        for span in spans:
            start = next((position for position in span if differs[position]), None)
            if start is None:
                patches.append([])
            else:
                patches.append([edit_residual(layer, range(start, span.stop), donor[start : span.stop])])
        return patches

    def head_patches(self, layer: int) -> list[list[Edit]]:
        """Make the edits that patch each of a layer's heads, at the last token."""
        donor, last = self.donor["z", layer][-1:], len(self.patched) - 1
        differs = (donor[0] != self.patched["z", layer][last]).any(-1).tolist()
        return [[replace_heads(layer, [head], [last], donor)] if new else [] for head, new in enumerate(differs)]


def contrasts(runner: Runner, pairs: Sequence[EncodedPair], direction: Direction = "denoise") -> list[Contrast]:
    traces = runner.read([pair.clean for pair in pairs], [pair.corrupt for pair in pairs])
    return [Contrast(pair, traces[at], traces[len(pairs) + at], direction) for at, pair in enumerate(pairs)]


def baselines(runner: Runner, contrast: Contrast) -> Float[Tensor, " 2"]:
    """Return the clean and the corrupt logit difference, through the same path as the patches."""
    return runner.margins([contrast.clean, contrast.corrupt], contrast.pair.answer, contrast.pair.foil)


def sweep(
    runner: Runner, contrasts: Sequence[Contrast], patches: Sequence[Sequence[Sequence[Edit]]]
) -> list[Float[Tensor, " patch"]]:
    """Return each pair's logit difference under each of its patches. A patch with no edit is not run."""
    runs = []
    for contrast, own in zip(contrasts, patches, strict=True):
        runs += [Run(contrast.patched.tokens, edits, contrast.patched) for edits in own if edits]
    traces = iter(runner.run(runs))
    margins = []
    for contrast, own in zip(contrasts, patches, strict=True):
        ran = torch.tensor([bool(edits) for edits in own], dtype=torch.bool)
        outcomes = [contrast.patched, *islice(traces, int(ran.sum()))]
        found = runner.margins(outcomes, contrast.pair.answer, contrast.pair.foil)
        # A patch that was not run takes the first margin, which is the unpatched run's.
        margins.append(found[ran.cumsum(0) * ran])
    return margins
