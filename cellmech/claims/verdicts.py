"""Claims, and the verdicts that their checks give."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from cellmech.claims.checks import FEWEST_TABLES, Check, Outcome, UnmetError, above, below, combine, measure, require
from cellmech.claims.outlook import Outlook, Watched, all_of, at_least, of_checks, of_requirement
from cellmech.errors import (
    AnalysisFailedError,
    InconclusiveError,
    NoExamplesError,
    NotApplicableError,
    NotRunError,
    TooFewTablesError,
)
from cellmech.results.commands import study_command
from cellmech.results.saved_run import Evidence

# All that a file of claims is written with.
__all__ = ["FEWEST_TABLES", "Check", "Claim", "Verdict", "above", "below", "claim", "measure", "require"]

Status = Literal["holds", "fails", "inconclusive", "not applicable", "not run"]
FORMAT_VERSION = 1


def lookup_gate(evidence: Evidence) -> None:
    """Makes a claim inconclusive unless the model can do the task. Knowing only the column is not enough."""
    data = evidence["accuracy"].data
    data = data.isel(group=0) if "group" in data.dims else data
    accuracy, chance = float(data["accuracy"]), float(data["chance"])
    require(
        above("accuracy", data["accuracy_by_example"], chance, share=True),
        f"the model is not shown to do the task: it finds {accuracy:.0%} of cells, and "
        f"guessing a row finds {chance:.0%}",
    )


def gate_warning(reason: InconclusiveError) -> str:
    """Words what `lookup_gate` found, for the reader of a study's findings."""
    return f"Warning: {reason}. The findings may not describe a working circuit."


@dataclass(frozen=True)
class Claim:
    """`checks` gives the headline check first and its controls after it, and all must hold.

    `source` is the paper's section and figure, and `reported` what it found there. A claim that
    `presupposes` another says something about that claim's mechanism, so it is inconclusive without it.
    The `gate` raises an `InconclusiveError` if the model cannot do the task.
    """

    name: str
    source: str
    statement: str
    reported: str
    checks: Callable[[Evidence], Sequence[Check]]
    presupposes: "Claim | None" = None
    gate: Callable[[Evidence], None] = lookup_gate
    listed: bool = False
    """Whether it is one of cellmech's own, which `cellmech study --claim` knows by name."""

    def judge(self, evidence: Evidence, gated: bool = True) -> "Verdict":
        """Runs the checks on the evidence and gives a verdict. With `gated`, the model must also pass the gate."""
        own = self._checked(evidence)
        if own.status in ("not run", "not applicable") or own.broken:
            return own
        conditions = [self._gated(evidence) if gated else None, self._presupposed(evidence, gated)]
        obstacles = [verdict for verdict in conditions if verdict]
        if not obstacles:
            return own
        if crash := next((verdict for verdict in obstacles if verdict.broken), None):
            return replace(crash, checks=own.checks, sources=own.sources)
        if own.outcome == "inconclusive":
            # What stopped the checks from running is the first thing to say.
            obstacles.insert(len(obstacles) if own.checks else 0, own)
        verdict = replace(obstacles[0], checks=own.checks, sources=own.sources)
        if verdict.outlook is None:
            return verdict
        # The first obstacle that no number of tables removes is the one to name, so the gate goes first.
        outlooks = [one.outlook for one in (*conditions, own) if one and one.outlook]
        return replace(verdict, outlook=all_of(outlooks))

    def _checked(self, evidence: Evidence) -> "Verdict":
        """Gives the verdict of the claim's own checks."""
        watched = Watched(evidence)
        try:
            checks = self.checks(cast(Evidence, watched))
        except (InconclusiveError, NoExamplesError, NotApplicableError) as error:
            return self._stopped_by(error, evidence, watched, "even the estimate does not meet that condition")
        verdict = Verdict(self, combine(checks), checks, sources=tuple(watched.read))
        if verdict.outcome != "inconclusive":
            return verdict
        return replace(verdict, reason="a check is undecided", outlook=of_checks(checks, watched))

    def _gated(self, evidence: Evidence) -> "Verdict | None":
        """Gives the verdict that the gate forces, if it forces one."""
        watched = Watched(evidence)
        try:
            self.gate(cast(Evidence, watched))
        except (InconclusiveError, NoExamplesError, NotApplicableError) as error:
            return self._stopped_by(error, evidence, watched, "the model does no better than guessing")
        return None

    def _presupposed(self, evidence: Evidence, gated: bool) -> "Verdict | None":
        """Gives the verdict that the presupposed claim forces, unless that claim holds."""
        if not self.presupposes or (other := self.presupposes.judge(evidence, gated)).outcome == "holds":
            return None
        reason = f"it presupposes {other.claim.name}, which was not shown"
        if other.missing:
            return self._not_run(other.missing, f"{reason}: {other.reason}", evidence)
        if other.broken:
            return Verdict(self, "inconclusive", (), f"{reason}: {other.reason}", broken=True)
        outlook = other.outlook
        if other.outcome != "inconclusive":
            outlook = Outlook.hopeless(f"the verdict on {other.claim.name} is “{other.outcome}”")
        elif outlook and outlook.helps and any(check.lead < 0 for check in other.checks):
            outlook = Outlook.hopeless(f"{other.claim.name} is heading for “fails”")
        return Verdict(self, "inconclusive", (), reason, outlook=outlook)

    def _not_run(self, analysis: str, reason: str, evidence: Evidence) -> "Verdict":
        command = study_command(evidence, claim=self.name) if self.listed else study_command(evidence, only=analysis)
        return Verdict(self, "inconclusive", (), reason, missing=analysis, command=command)

    def _stopped_by(self, error: Exception, evidence: Evidence, watched: Watched, if_unmet: str) -> "Verdict":
        """Turns an error into a verdict. `if_unmet` says why no tables help, where a requirement is plainly not met."""
        if isinstance(error, NotApplicableError):
            return Verdict(self, "not applicable", (), str(error))
        if isinstance(error, AnalysisFailedError):
            return Verdict(self, "inconclusive", (), str(error), broken=True)
        if isinstance(error, NotRunError):
            return self._not_run(error.analysis, str(error), evidence)
        outlook = Outlook.unknown("its checks could not be measured")
        if isinstance(error, UnmetError):
            outlook = of_requirement(error.check, watched, if_unmet)
        elif isinstance(error, TooFewTablesError) and error.tables:
            # The fewest that give a verdict seldom give a clear one.
            outlook = watched.grown(at_least(2 * error.needed / error.tables))
        return Verdict(self, "inconclusive", (), str(error), outlook=outlook)


def claim(
    source: str,
    reported: str,
    presupposes: Claim | None = None,
    gate: Callable[[Evidence], None] = lookup_gate,
) -> Callable[[Callable[[Evidence], Sequence[Check]]], Claim]:
    """Makes a claim of a function: its name is the claim's name, and its docstring the statement."""

    def define(checks: Callable[[Evidence], Sequence[Check]]) -> Claim:
        name, statement = checks.__name__.replace("_", "-"), " ".join((checks.__doc__ or "").split())
        return Claim(name, source, statement, reported, checks, presupposes, gate, listed=True)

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
    missing: str | None = None
    """The analysis that was not run. The outcome is then inconclusive, and the status says `not run`."""
    command: str | None = None
    """The command that runs what is missing, if the evidence is a study's folder."""
    outlook: Outlook | None = None
    """Whether more tables could decide a claim that was measured and is inconclusive."""
    sources: tuple[str, ...] = ()
    """The analyses whose results its checks read."""

    @property
    def status(self) -> Status:
        """The verdict as it is shown, which tells a claim that was not run from one that is inconclusive."""
        return "not run" if self.missing else self.outcome

    @property
    def advice(self) -> str:
        """Says what would decide the claim, or nothing if there is nothing to say."""
        if self.command:
            return f"Run: {self.command}"
        return str(self.outlook or "")

    def __str__(self) -> str:
        parts = filter(None, [self.reason, *map(str, self.checks)])
        summary = f"{self.claim.name} {self.status}: {'; '.join(parts)}"
        return f"{summary.rstrip('.')}. {self.advice}" if self.advice else summary

    def to_json(self) -> dict[str, Any]:
        """Returns the verdict in the form that `cellmech claims --format json` prints."""
        checks = []
        for check in self.checks:
            measured = {part: _finite(number) for part, number in check.measured._asdict().items()}
            checks.append({"label": check.label, **measured, check.side: check.threshold})
        about = {key: getattr(self.claim, key) for key in ("name", "source", "statement", "reported")}
        found = {"verdict": self.outcome, "status": self.status, "reason": self.reason, "checks": checks}
        more_tables = None
        if outlook := self.outlook:
            more_tables = {"help": outlook.helps, "times": _finite(outlook.growth), "settings": dict(outlook.settings)}
        next_step = {"advice": self.advice, "command": self.command, "more_tables": more_tables}
        return about | found | next_step | {"format_version": FORMAT_VERSION}


def tally(verdicts: Sequence[Verdict]) -> str:
    """Counts the verdicts of each status in words, the commonest first."""
    counts = Counter(verdict.status for verdict in verdicts)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())
