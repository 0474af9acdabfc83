"""Claims, and how measured intervals decide them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import xarray as xr

from cellmech.errors import (
    AnalysisFailedError,
    InconclusiveError,
    NoExamplesError,
    NotApplicableError,
    TooFewTablesError,
)
from cellmech.results.intervals import Interval, count_tables, interval
from cellmech.results.saved_run import Evidence

Outcome = Literal["holds", "fails", "inconclusive", "not applicable"]

# The intervals are shown to cover the truth from this many tables up.
FEWEST_TABLES = 5


@dataclass(frozen=True)
class Check:
    """Sets a measured interval against a threshold that it must lie wholly `above`, or wholly `below`."""

    label: str
    measured: Interval
    side: Literal["above", "below"]
    threshold: float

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

    def __str__(self) -> str:
        return f"{self.label}: {self.measured}, must be {self.side} {self.threshold:g}"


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
    return Check(label, measure(values, weights, share=share), "above", threshold)


def below(
    label: str,
    values: xr.DataArray,
    threshold: float,
    weights: xr.DataArray | None = None,
    *,
    share: bool | None = None,
) -> Check:
    """Checks that the interval of the values' mean lies wholly below the threshold. `share` is as for `above`."""
    return Check(label, measure(values, weights, share=share), "below", threshold)


def combine(checks: Sequence[Check]) -> Outcome:
    """Decides a claim from its checks: it fails if any of them fails, and holds only if all hold."""
    outcomes = {check.outcome for check in checks}
    if "fails" in outcomes:
        return "fails"
    return "holds" if outcomes == {"holds"} else "inconclusive"


def lookup_gate(evidence: Evidence) -> str:
    """Says why the model cannot do the task, or nothing if it can. Knowing only the column is not enough."""
    data = evidence["accuracy"].data
    data = data.isel(group=0) if "group" in data.dims else data
    if measure(data["accuracy_by_example"] - data["chance_by_example"]).low > 0:
        return ""
    return (
        f"the model is not shown to do the task: it finds {float(data['accuracy']):.0%} of cells, and "
        f"guessing a row finds {float(data['chance']):.0%}"
    )


@dataclass(frozen=True)
class Claim:
    """`checks` gives the headline check first and its controls after it, and all must hold.

    `source` is the paper's section and figure, and `reported` what it found there. A claim that
    `presupposes` another says something about that claim's mechanism, so it is inconclusive without it.
    """

    name: str
    source: str
    statement: str
    reported: str
    checks: Callable[[Evidence], Sequence[Check]]
    presupposes: "Claim | None" = None
    gate: Callable[[Evidence], str] = lookup_gate

    def judge(self, evidence: Evidence, gated: bool = True) -> "Verdict":
        """Runs the checks on the evidence and gives a verdict. With `gated`, the model must also pass the gate."""
        checks: Sequence[Check] = ()
        try:
            checks = self.checks(evidence)
            if gated and (reason := self.gate(evidence)):
                raise InconclusiveError(reason)
            outcome = combine(checks)
            if self.presupposes and self.presupposes.judge(evidence, gated).outcome != "holds":
                raise InconclusiveError(f"it presupposes {self.presupposes.name}, which was not shown")
        except AnalysisFailedError as error:
            return Verdict(self, "inconclusive", checks, str(error), broken=True)
        except NotApplicableError as error:
            return Verdict(self, "not applicable", checks, str(error))
        except (InconclusiveError, NoExamplesError) as error:
            return Verdict(self, "inconclusive", checks, str(error))
        if outcome == "inconclusive":
            return Verdict(self, outcome, checks, "a check is undecided")
        return Verdict(self, outcome, checks)


def claim(
    source: str,
    reported: str,
    presupposes: Claim | None = None,
    gate: Callable[[Evidence], str] = lookup_gate,
) -> Callable[[Callable[[Evidence], Sequence[Check]]], Claim]:
    """Makes a claim of a function: its name is the claim's name, and its docstring the statement."""

    def define(checks: Callable[[Evidence], Sequence[Check]]) -> Claim:
        statement = " ".join((checks.__doc__ or "").split())
        return Claim(checks.__name__.replace("_", "-"), source, statement, reported, checks, presupposes, gate)

    return define


def _finite(number: float) -> float | None:
    """Returns the number, or None where JSON has no way to write it."""
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    outcome: Outcome
    checks: Sequence[Check]
    reason: str = ""
    broken: bool = False
    """An analysis crashed, which a test must not pass over as a skip."""

    def __str__(self) -> str:
        return f"{self.claim.name} {self.outcome}: " + "; ".join(filter(None, [self.reason, *map(str, self.checks)]))

    def to_json(self) -> dict[str, Any]:
        """Returns the verdict in the form that `cellmech claims --format json` prints."""
        checks = []
        for check in self.checks:
            measured = {part: _finite(number) for part, number in check.measured._asdict().items()}
            checks.append({"label": check.label, **measured, check.side: check.threshold})
        about = {key: getattr(self.claim, key) for key in ("name", "source", "statement", "reported")}
        return about | {"verdict": self.outcome, "reason": self.reason, "checks": checks, "format_version": 1}
