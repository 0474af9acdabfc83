"""Whether more tables could decide an inconclusive claim, and roughly how many."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtri

from cellmech.claims.checks import Check
from cellmech.results import bounds
from cellmech.results.commands import as_flags, grown_settings
from cellmech.results.intervals import count_tables
from cellmech.results.result import Ranking, Result
from cellmech.results.saved_run import Evidence

# The larger study should reach a verdict four times in five, if the truth is what was measured.
MARGIN = float(ndtri(0.8))
# The growths that are offered. An estimate that needs more than the last sits on its threshold.
GROWTHS = np.array([1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100])


@dataclass(frozen=True)
class Outlook:
    """What more tables would do. `growth` is how many times as many it takes, and `settings` give a study of that size.

    The growth is infinite where more would not help, and NaN where there is no telling. `obstacle` then says why.
    """

    growth: float
    settings: Mapping[str, int] = field(default_factory=dict)
    obstacle: str = ""

    @classmethod
    def hopeless(cls, obstacle: str) -> "Outlook":
        return cls(math.inf, obstacle=obstacle)

    @classmethod
    def unknown(cls, obstacle: str) -> "Outlook":
        return cls(math.nan, obstacle=obstacle)

    @property
    def helps(self) -> bool | None:
        """Whether more tables could decide the claim, or None if there is no telling."""
        return None if math.isnan(self.growth) else math.isfinite(self.growth)

    def __str__(self) -> str:
        if self.helps is None:
            return f"There is no telling whether more tables would help, since {self.obstacle}."
        if not self.helps:
            return f"If the estimates are right, more tables would not help, since {self.obstacle}."
        sentence = f"About {self.growth:g} times as many tables could decide it"
        return f"{sentence}: run the study again with {as_flags(self.settings)}." if self.settings else f"{sentence}."


class Watched:
    """Stands in for the evidence and notes which results are read, since those are the ones that must grow."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.read: dict[str, Result] = {}

    def __getitem__(self, name: str) -> Result:
        self.read[name] = self._evidence[name]
        return self.read[name]

    def ranking(self, name: str) -> Ranking:
        self.read[name] = ranking = self._evidence.ranking(name)
        return ranking

    def __getattr__(self, name: str) -> Any:
        return getattr(self._evidence, name)

    def grown(self, growth: float, tables: Collection[str] = ()) -> Outlook:
        """Gives the outlook of growing the results that were read, or only those that hold all of `tables`."""
        results = {name: result for name, result in self.read.items() if "table" in result.data.coords}
        holding = {name: one for name, one in results.items() if set(tables) <= set(one.data["table"].to_numpy())}
        return Outlook(growth, grown_settings(self._evidence, holding or results, growth))


def at_least(growth: float) -> float:
    """Rounds a growth up to one that is offered, or to infinity."""
    return float(GROWTHS[growth <= GROWTHS].min(initial=math.inf))


def growth_needed(check: Check) -> float:
    """Estimates how many times as many tables would decide a check, if the truth is what was measured."""
    value, low, high = check.measured
    if not check.lead:
        return math.inf
    shrinkage = (value - low if value > check.threshold else high - value) / abs(check.lead)
    if check.values is None:
        return at_least((shrinkage * (bounds.NORMAL + MARGIN) / bounds.NORMAL) ** 2)
    if check.values.min() == check.values.max():
        # Outcomes that all agree have an interval that narrows almost with their number, not with its root.
        return at_least(1.25 * shrinkage)
    tables = count_tables(check.values)
    needed = (shrinkage * (bounds.reach(GROWTHS * tables) + MARGIN) / bounds.reach(tables)) ** 2
    return float(GROWTHS[needed <= GROWTHS].min(initial=math.inf))


def _of_check(check: Check, watched: Watched) -> Outlook:
    if math.isnan(check.measured.low):
        return Outlook.unknown(f"“{check.label}” has no interval")
    if check.values is None and not check.lead:
        return Outlook.unknown(f"“{check.label}” moves in whole steps, and the next step would decide it")
    if math.isinf(growth := growth_needed(check)):
        return Outlook.hopeless(f"the estimate of “{check.label}” sits on its threshold")
    tables = () if check.values is None else check.values.dropna("example")["table"].to_numpy().tolist()
    return watched.grown(growth, tables)


def all_of(outlooks: Sequence[Outlook]) -> Outlook:
    """Gives the outlook of deciding several things, all of which are needed."""
    for helps in (False, None):
        if blocked := [outlook for outlook in outlooks if outlook.helps is helps]:
            return blocked[0]
    settings: dict[str, int] = {}
    for outlook in outlooks:
        settings |= {name: max(value, settings.get(name, 0)) for name, value in outlook.settings.items()}
    return Outlook(max(outlook.growth for outlook in outlooks), settings)


def of_checks(checks: Sequence[Check], watched: Watched) -> Outlook:
    """Gives the outlook of checks that are inconclusive together.

    One failure decides them, so where any estimate lies on the wrong side, the cheapest such check counts.
    Otherwise all must come to hold.
    """
    undecided = [check for check in checks if check.outcome == "inconclusive"]
    if not undecided:
        return Outlook.unknown("nothing was checked")
    failing = [_of_check(check, watched) for check in undecided if check.lead < 0]
    if hopeful := [outlook for outlook in failing if outlook.helps]:
        return min(hopeful, key=lambda outlook: outlook.growth)
    return all_of([_of_check(check, watched) for check in undecided])


def of_requirement(check: Check, watched: Watched, obstacle: str) -> Outlook:
    """Gives the outlook of a check that must hold before a claim can be judged at all."""
    if check.lead <= 0:
        return Outlook.hopeless(obstacle)
    return _of_check(check, watched)
