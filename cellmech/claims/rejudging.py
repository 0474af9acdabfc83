"""Judging a growing study again and again, without redoing the claims whose evidence is unchanged."""

from typing import Any

from cellmech.claims.registry import CLAIMS
from cellmech.claims.verdicts import Verdict
from cellmech.results.result import Result
from cellmech.results.saved_run import SavedRun

# An analysis's entry in the manifest, and its result. A result is equal only to itself.
State = tuple[dict[str, Any], Result | None]


def _state(run: SavedRun, name: str) -> State:
    return dict(run.manifest["analyses"].get(name, {})), run.results.get(name)


class _Noting(SavedRun):
    """Shares a run's results, and notes each analysis that is asked for, whether or not it has a result."""

    def __init__(self, run: SavedRun) -> None:
        super().__init__(run.folder, run.manifest)
        self.results = run.results
        self.asked: set[str] = set()

    def __getitem__(self, name: str) -> Result:
        self.asked.add(name)
        return super().__getitem__(name)


class Judge:
    """Keeps the verdicts on one study, whose settings stay as they are, each with the state of all that it read."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Verdict, dict[str, State]]] = {}

    def _verdict(self, name: str, run: SavedRun) -> Verdict:
        if name in self._kept:
            verdict, states = self._kept[name]
            if all(_state(run, analysis) == state for analysis, state in states.items()):
                return verdict
        noting = _Noting(run)
        verdict = CLAIMS[name].judge(noting)
        self._kept[name] = verdict, {analysis: _state(run, analysis) for analysis in noting.asked}
        return verdict

    def judge_all(self, run: SavedRun) -> list[Verdict]:
        return [self._verdict(name, run) for name in CLAIMS]
