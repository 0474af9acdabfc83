"""Where does each head matter? Estimates for every head in every region, from a few backward passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.arguments import count
from cellmech.engine.backends.adapter import Model
from cellmech.engine.gradients import head_slopes
from cellmech.engine.sweeps import Contrast, Direction
from cellmech.errors import Excluded, InputError
from cellmech.results.intervals import estimate
from cellmech.results.result import Ranking
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import EncodedPair, Pair, named_regions
from cellmech.tasks.regions import NAMES

MOST_STEPS = 1_000
_WHOLE = {0: "every position"}


@dataclass(frozen=True)
class Regions:
    """These are the places that all of some pairs have in common: a table's regions, named regions, token
    positions, or only the whole prompt.
    """

    names: dict[int, str]

    @classmethod
    def of(cls, analysis: Analysis, pairs: Sequence[Pair]) -> "Regions":
        """Find the pairs' regions.

        A head's output is taken from the same position, so a text pair that does not line up is refused. A table's is
        not the user's doing, and is excluded later.
        """
        found: dict[int, EncodedPair] = {}
        for number, pair in enumerate(pairs):
            try:
                encoded = pair.encode(analysis.encoder)
            except Excluded:
                continue
            if pair.origin is None and len(encoded.clean) != len(encoded.corrupt):
                lengths = f"{len(encoded.clean)} and {len(encoded.corrupt)} tokens"
                raise InputError(f"Pair {number} does not line up token by token ({lengths}); make both equally long.")
            found.setdefault(len(encoded), encoded)
        if analysis.settings["change"] != "mixed" and (named := named_regions(pairs)):
            return cls(named)
        if analysis.settings["change"] == "text" and len(found) == 1:
            return cls(found.popitem()[1].region_names())
        return cls(NAMES.get(analysis.settings["change"], _WHOLE))

    @property
    def is_whole(self) -> bool:
        return self.names is _WHOLE

    def spans(self, pair: EncodedPair) -> list[range]:
        return [range(len(pair))] if self.is_whole else list(pair.regions().values())


def path_points(steps: int) -> list[tuple[float, float]]:
    """Return shares of the way to the donor, with their weights: the start alone, or Gauss-Legendre's points."""
    if steps < 0:
        raise InputError(f"steps must be 0 for attribution patching, or more for integrated gradients; got {steps}.")
    if not steps:
        return [(0.0, 1.0)]
    points, weights = np.polynomial.legendre.leggauss(count("steps", steps, MOST_STEPS, least=0))
    return list(zip(((points + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


def attribute(analysis: Analysis, pairs: Sequence[Pair], regions: Regions, steps: int) -> dict[str, xr.DataArray]:
    points, direction = path_points(steps), analysis.settings["direction"]
    every = [(layer, head) for layer in analysis.layers for head in analysis.head_axes["head"]]

    def slopes(contrast: Contrast) -> dict[str, Any]:
        whole = torch.ones(1, len(analysis.layers), len(contrast.pair), analysis.adapter.n_heads)
        total = sum(weight * head_slopes(analysis.runner, contrast, at * whole)[0].numpy() for at, weight in points)
        by_region = [np.asarray(total)[:, span].sum(1) for span in regions.spans(contrast.pair)]
        return {"change": np.stack(by_region, axis=-1), "empty": [not span for span in regions.spans(contrast.pair)]}

    def measure(batch: list[EncodedPair]) -> list[Measured]:
        return sweeping.sweep_pairs(analysis, batch, lambda contrast: [contrast.everywhere(every)], slopes)

    key = direction, analysis.settings["min_gap"], steps, len(regions.names)
    records = analysis.map(pairs, partial(sweeping.encode_aligned, analysis), measure, 4, "attribution", key)
    change = records.stack("change", **analysis.head_axes, region=list(regions.names))
    change = change.assign_coords(region_name=("region", list(regions.names.values())))
    total = sweeping.effects(records, records.array([row["patched"][0] for row in records.rows]), direction)
    gap = total["weight"]
    share = (change if direction == "denoise" else -change) / gap
    return (
        estimate("estimate", share.sum("region"), gap)
        | estimate("region_estimate", share.where(~records.stack("empty", region=list(regions.names))), gap)
        | estimate("summed_estimate", share.sum(["layer", "head", "region"]), gap)
        | estimate("total_effect", total["effect_by_example"], gap)
        | {"weight": gap}
    )


def attribute_heads(
    model: Model,
    pairs: Pair | Sequence[Pair],
    *,
    steps: int = 0,
    direction: Direction = "denoise",
    min_gap: float = MIN_GAP,
    memory: int | None = None,
) -> Ranking:
    """Estimate, without measuring it, the effect of patching each head: `estimate` at all positions, and
    `region_estimate` in each region. Text pairs have the regions that were named, or else one for each position if
    all are equally long.

    With `steps=0` this is attribution patching, from one backward pass. With more it is integrated gradients
    along the path on which all heads move to the other run together, so `summed_estimate` approaches
    `total_effect`, the exact effect of patching them all, but for the jumps where a token changes its experts.
    """
    pairs = listed_pairs(pairs)
    analysis = sweeping.begin(model, "attribution", pairs, direction, min_gap, memory=memory, steps=steps)
    analysis.adapter.require_heads()
    return analysis.ranking(attribute(analysis, pairs, Regions.of(analysis, pairs), steps), by="estimate")
