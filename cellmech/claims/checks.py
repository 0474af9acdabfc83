"""Checks: measured intervals, set against thresholds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import xarray as xr

from cellmech.errors import InconclusiveError, TooFewTablesError
from cellmech.results.intervals import FEWEST_TABLES, Interval, count_tables, interval

Outcome = Literal["holds", "fails", "inconclusive", "not applicable"]


@dataclass(frozen=True)
class Check:
    """Sets a measured interval against a threshold that it must lie wholly `above`, or wholly `below`."""

    label: str
    measured: Interval
    side: Literal["above", "below"]
    threshold: float
    values: xr.DataArray | None = field(default=None, compare=False, repr=False)
    """The values behind the interval, where it is that of their mean."""

    @property
    def outcome(self) -> Outcome:
        _, low, high = self.measured
        if math.isnan(low) or math.isnan(high):
            return "inconclusive"
        if self.side == "above":
            holds, fails = low > self.threshold, high <= self.threshold
        else:
            holds, fails = high < self.threshold, low >= self.threshold
        if holds:
            return "holds"
        return "fails" if fails else "inconclusive"

    @property
    def lead(self) -> float:
        """How far the estimate lies on the claimed side of the threshold. It is negative on the other side."""
        difference = self.measured.value - self.threshold
        return difference if self.side == "above" else -difference

    def __str__(self) -> str:
        return f"{self.label}: {self.measured}, must be {self.side} {self.threshold:g}"


class UnmetError(InconclusiveError):
    """A claim rests on a check that is not shown to hold."""

    def __init__(self, check: Check, reason: str) -> None:
        super().__init__(reason)
        self.check = check


def require(check: Check, reason: str) -> None:
    """Makes the claim inconclusive, for this reason, unless the check holds."""
    if check.outcome != "holds":
        raise UnmetError(check, reason)


def measure(values: xr.DataArray, weights: xr.DataArray | None = None, *, share: bool | None = None) -> Interval:
    """Returns the interval of one number for each example, and is inconclusive if too few tables have one."""
    if (tables := count_tables(values)) < FEWEST_TABLES:
        raise TooFewTablesError(tables, FEWEST_TABLES)
    return interval(values, weights, share=share)


def above(
    label: str,
    values: xr.DataArray,
    threshold: float,
    weights: xr.DataArray | None = None,
    *,
    share: bool | None = None,
) -> Check:
    """Checks that the interval of the values' mean lies wholly above the threshold.

    `share=True` says that the values can only lie between 0 and 1, which narrows the interval to that range.
    """
    return Check(label, measure(values, weights, share=share), "above", threshold, values)


def below(
    label: str,
    values: xr.DataArray,
    threshold: float,
    weights: xr.DataArray | None = None,
    *,
    share: bool | None = None,
) -> Check:
    """Checks that the interval of the values' mean lies wholly below the threshold. `share` is as for `above`."""
    return Check(label, measure(values, weights, share=share), "below", threshold, values)


def combine(checks: Sequence[Check]) -> Outcome:
    """Decides a claim from its checks: it fails if any of them fails, and holds only if all hold."""
    outcomes = {check.outcome for check in checks}
    if "fails" in outcomes:
        return "fails"
    return "holds" if outcomes == {"holds"} else "inconclusive"
