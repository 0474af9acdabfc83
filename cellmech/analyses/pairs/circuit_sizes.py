"""How many of a circuit's candidates are enough? Exact checks of nested sets, on the pairs that choose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.pairs.circuit_units import Unit, Units
from cellmech.analyses.pairs.faithfulness import keeping, necessity
from cellmech.results.intervals import estimate
from cellmech.tasks.pairs import Pair

# Sizes tried in one pass over the pairs.
SIZES_AT_ONCE = 8


def doubling(count: int) -> list[int]:
    return sorted({0, count, *(2**power for power in range(count.bit_length()))})


def spread(low: int, high: int) -> list[int]:
    return np.unique(np.linspace(low, high, SIZES_AT_ONCE).round().astype(int)).tolist()


def influence(shares: xr.DataArray, gap: xr.DataArray) -> xr.DataArray:
    """Average the size of each pair's effect.

    Ordering by the signed mean would leave out the heads that oppose the answer or vary in sign, and the others can
    then no longer do their work.
    """
    return abs(shares).weighted(gap).mean("example")


@dataclass(frozen=True)
class Chooser(Generic[Unit]):
    """A chooser cuts lists of units down to what is enough on `pairs`, whose weights are `gap`."""

    analysis: Analysis
    units: Units[Unit]
    pairs: Sequence[Pair]
    gap: xr.DataArray

    def first_enough(self, order: Sequence[Unit], sizes: Sequence[int]) -> int:
        """Return the first of `sizes` at which the leading units are enough.

        The last size is known to be enough. Of the others, one is enough if its whole interval is, so that luck on
        these pairs does not make the circuit too small for others.
        """
        if len(sizes) > 1:
            kept = keeping(self.analysis, self.units, self.pairs, [order[:size] for size in sizes[:-1]])
            for size, bound in zip(sizes, estimate("x", *kept)["x_low"].to_numpy(), strict=False):
                if bound >= self.analysis.settings["keep"] - 1e-4:
                    return size
        return sizes[-1]

    def leading(self, order: Sequence[Unit], coarse: Sequence[int]) -> list[Unit]:
        """Take units in order until they are enough, trying the `coarse` sizes and then some between two of them."""
        size = self.first_enough(order, coarse)
        too_few = max((tried for tried in coarse if tried < size), default=0)
        return list(order[: self.first_enough(order, spread(min(too_few + 1, size), size))])

    def pruned(self, circuit: list[Unit]) -> list[Unit]:
        """Take each unit out in turn, and drop those that make the least difference while the rest are enough."""
        if len(circuit) < 2:
            return circuit
        needed = influence(necessity(self.analysis, self.units, self.pairs, circuit), self.gap).to_numpy()
        by_need = [circuit[index] for index in np.argsort(-needed, kind="stable")]
        return self.leading(by_need, spread(1, len(circuit)))
