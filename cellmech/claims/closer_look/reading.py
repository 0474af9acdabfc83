"""Whether attention finds the answer's cell at all, which most of CLK's claims presuppose (4.1)."""

from collections.abc import Callable, Sequence

import xarray as xr

from cellmech.claims.closer_look.common import LEAST_GROWTH, by_third, question_gate
from cellmech.claims.verdicts import Check, Claim, above, claim
from cellmech.results.saved_run import Evidence


def _finds_the_cell(evidence: Evidence, which: slice) -> list[Check]:
    data = evidence["attention-answers"].data
    focus, chance = data["focus_by_example"], data["focus_chance_by_example"]
    share = xr.concat(by_third(focus)[which], "third").mean("third")
    at_first = focus.sel(layer=0, drop=True)
    return [
        above("its share of attention, less twice its share of tokens", share - 2 * chance, 0),
        above(f"less {LEAST_GROWTH} times its share in layer 0", share - LEAST_GROWTH * at_first, 0),
    ]


@claim("CLK 4.1", "models attend selectively to the relevant cells", gate=question_gate)
def attention_finds_the_cell(evidence: Evidence) -> list[Check]:
    """Past the early layers, the answer's cell gets over twice the attention that its length would earn."""
    return _finds_the_cell(evidence, slice(1, 3))


@claim("CLK 4.1, Takeaway 1", "middle layers focus precisely on the relevant cells", gate=question_gate)
def middle_layers_find_the_cell(evidence: Evidence) -> list[Check]:
    """In the middle layers, the answer's cell gets over twice the attention that its length would earn."""
    return _finds_the_cell(evidence, slice(1, 2))


def reader_claim(source: str, reported: str) -> Callable[[Callable[[Evidence], Sequence[Check]]], Claim]:
    """Makes a claim that presupposes that attention finds the answer's cell."""
    return claim(source, reported, attention_finds_the_cell, question_gate)
