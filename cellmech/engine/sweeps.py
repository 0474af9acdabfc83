"""Patching sweeps: many small changes to one run, each scored by two logits or by a metric."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby, islice
from operator import itemgetter
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.edits import Edit, by_layer, fill_heads, replace
from cellmech.engine.metrics import Metric, Scorer, scorer
from cellmech.engine.runner import Runner
from cellmech.engine.sites import SITES
from cellmech.engine.trace import EVERYTHING, Keep, Run, Trace
from cellmech.tasks.pairs import EncodedPair
from cellmech.tasks.tokens import common_length

Direction = Literal["denoise", "noise"]

# The logits of this many runs are held at once.
SCORED_TOGETHER = 128


@dataclass(frozen=True, eq=False)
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

    def patch(self, site: str, layer: int, positions: Iterable[int], heads: Sequence[int] | None = None) -> list[Edit]:
        """Make the edits that patch a site at some positions, in all of its heads or only in `heads`.

        Positions before the prompts differ need none.
        """
        differing = [position for position in positions if position >= self.first]
        if not differing:
            return []
        values = self.donor.rows(site, layer, differing)
        span = range(differing[0], differing[0] + len(differing))
        return [replace(site, layer, span if list(span) == differing else differing, values, heads)]

    def at(self, head: tuple[int, int], positions: Iterable[int]) -> list[Edit]:
        """Make the edits that patch one head at some positions."""
        layer, number = head
        return self.patch("z", layer, positions, [number])

    def site_patches(self, site: str, layer: int, spans: Iterable[range]) -> Iterator[list[Edit]]:
        """Yield a patch for each span of a site, and within it for each head if the site has heads."""
        for span in spans:
            differing = range(max(span.start, self.first), span.stop)
            yield from self._single_patches(site, layer, differing, differing)

    def last_token_patches(self, site: str, layer: int) -> list[list[Edit]]:
        """Make a patch of a site's last token, for each head if it has heads. The prompts may differ in length."""
        source, target = (range(len(trace) - 1, len(trace)) for trace in (self.donor, self.patched))
        return self._single_patches(site, layer, source, target)

    def _single_patches(self, site: str, layer: int, source: range, target: range) -> list[list[Edit]]:
        """Make patches that are each the only one in a run, so leading tokens that hold the donor's value need none."""
        n_heads = self.n_heads(site)
        if not target:
            return [[] for _ in range(n_heads or 1)]
        values = self.donor.rows(site, layer, source)
        if site == "pattern":
            # A second pattern would cost more memory than the comparison saves in time.
            differs = torch.ones(values.shape[:-1], dtype=torch.bool)
        else:
            differs = (values != self.patched.rows(site, layer, target)).any(-1)
        patches: list[list[Edit]] = []
        for head, by_token in enumerate(differs.reshape(len(target), -1).T.tolist()):
            if any(by_token):
                same = by_token.index(True)
                patches.append([replace(site, layer, target[same:], values[same:], [head] if n_heads else None)])
            else:
                patches.append([])
        return patches

    def n_heads(self, site: str) -> int:
        """Count a site's own heads: none in the stream, and fewer for keys and values if queries share them."""
        if "kv_head" in SITES[site].axes:
            return self.patched.held(site, 0).shape[1]
        return self.patched.adapter.n_heads if "head" in SITES[site].axes else 0

    def residual_patches(self, layer: int, spans: Sequence[range]) -> list[list[Edit]]:
        """Make the edits that patch the residual stream in each span."""
        return list(self.site_patches("residual", layer, spans))

    def head_patches(self, layer: int) -> list[list[Edit]]:
        """Make the edits that patch each of a layer's heads, at the last token."""
        return self.last_token_patches("z", layer)


def contrasts(
    runner: Runner, pairs: Sequence[EncodedPair], direction: Direction = "denoise", keep: Keep = EVERYTHING
) -> list[Contrast]:
    traces = runner.read([pair.clean for pair in pairs], [pair.corrupt for pair in pairs], keep)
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


def scored(
    runner: Runner, contrast: Contrast, patches: Iterable[Sequence[Edit]], metric: str | Metric = "logit-diff"
) -> Iterator[float]:
    """Yield the metric under each of any number of patches, within the budget. A patch with no edit is not run."""
    return scored_together(runner, ((contrast, edits) for edits in patches), metric)


def scored_together(
    runner: Runner, patches: Iterable[tuple[Contrast, Sequence[Edit]]], metric: str | Metric
) -> Iterator[float]:
    """Score the patches of several pairs as `scored` does those of one, so that short sweeps can share a row."""
    # Only this much is remembered of a patch, since its edits may hold a whole layer's pattern.
    waiting: deque[tuple[Contrast, bool]] = deque()

    def runs() -> Iterator[Run]:
        for contrast, edits in patches:
            waiting.append((contrast, bool(edits)))
            if edits:
                yield Run(contrast.patched.tokens, edits, contrast.patched)

    @lru_cache(maxsize=1)
    def scoring(contrast: Contrast) -> tuple[Scorer, float]:
        score = scorer(runner, metric, contrast.pair, contrast.clean)
        return score, score([contrast.patched])[0]

    for row in runner.rows(runs()):
        traces = deque(row)
        while ready := _take_ready(waiting, traces):
            for contrast, own in groupby(ready, key=itemgetter(0)):
                score, unpatched = scoring(contrast)
                outcomes = [trace for _, trace in own]
                ran = [trace for trace in outcomes if trace is not None]
                scores = iter(score(ran) if ran else [])
                yield from (unpatched if trace is None else next(scores) for trace in outcomes)


def _take_ready(waiting: deque[tuple[Contrast, bool]], traces: deque[Trace]) -> list[tuple[Contrast, Trace | None]]:
    """Take the leading patches that have their trace or need none, as many as can be scored together."""
    ready: list[tuple[Contrast, Trace | None]] = []
    least_left = len(traces) - SCORED_TOGETHER
    while waiting and (len(traces) > max(0, least_left) or not waiting[0][1]):
        contrast, is_run = waiting.popleft()
        ready.append((contrast, traces.popleft() if is_run else None))
    return ready
