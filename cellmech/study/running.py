"""Running a study: keeping its manifest and its report up to date as each analysis ends."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from cellmech.claims.rejudging import Judge
from cellmech.errors import InputError
from cellmech.figures.report import Section, result_section, study_report
from cellmech.files import check_writable, remove_leftovers, write_text
from cellmech.results.manifest import MANIFEST
from cellmech.results.mechanism import MECHANISM_STEPS
from cellmech.results.result import Result, load_result
from cellmech.results.saved_run import SavedRun
from cellmech.study.folder import REPORT, Briefing, open_manifest, write_manifest
from cellmech.study.plan import STEPS, built_on, corrected_since, outdated_by, with_needs
from cellmech.study.step import Step
from cellmech.study.worker import Outcome


class Executor(Protocol):
    briefing: Briefing

    def perform_all(self, steps: Sequence[Step]) -> Iterator[tuple[Step, Outcome]]:
        """Yields each step as it ends, with its result saved in the study's folder."""


class Study(SavedRun):
    """A study in progress. Asking for a result runs its analysis, once, from whatever records exist."""

    def __init__(self, executor: Executor, folder: Path) -> None:
        self._executor, self._settings = executor, executor.briefing.settings
        check_writable(folder / MANIFEST)
        manifest, changed = open_manifest(folder, executor.briefing)
        super().__init__(folder, manifest)
        self._attempted: set[str] = set()
        self._drawn: dict[str, Section] = {}
        self._judge = Judge()
        self._set_aside(outdated_by(changed) | corrected_since(manifest["analyses"]))

    def _set_aside(self, outdated: set[str]) -> None:
        """Marks outdated or unreadable results as waiting. They are made again, from their records where those fit."""
        for name, entry in self.manifest["analyses"].items():
            if entry["status"] == "done" and name not in outdated:
                with suppress(InputError):
                    self.results[name] = load_result(self.path(name))
            if name in outdated or (entry["status"] == "done" and name not in self.results):
                entry["status"] = "waiting"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            lock = FileLock(self.folder / ".lock", is_singleton=True).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another study is running in {self.folder}; wait, or choose another --out.") from None
        with lock:
            # Another study may have come and gone since this one looked.
            open_manifest(self.folder, self._executor.briefing)
            yield

    def _record(self, step: Step, outcome: Outcome) -> None:
        entry: dict[str, Any] = {"title": step.title, "note": step.note(self._settings), "revision": step.revision}
        entry |= {"reads": list(step.reads), **outcome._asdict()}
        entry["seconds"] = round(outcome.seconds, 1)
        analyses = self.manifest["analyses"] | {step.name: entry}
        self.manifest["analyses"] = {name: analyses[name] for name in STEPS if name in analyses}

    def _take_in(self, step: Step, outcome: Outcome) -> None:
        self._attempted.add(step.name)
        before = self.results.pop(step.name, None)
        self._drawn.pop(step.name, None)
        self._record(step, outcome)
        if outcome.status == "done":
            try:
                result = load_result(self.path(step.name))
                self._drawn[step.name] = result_section(step.name, self.manifest["analyses"][step.name], result)
                self.results[step.name] = result
                if before and before.data.sizes.get("example") != result.data.sizes.get("example"):
                    for name in built_on({step.name}) & self.results.keys() - self._attempted:
                        del self.results[name]
                        self.manifest["analyses"][name]["status"] = "waiting"
            except Exception as error:
                self._record(step, outcome := Outcome.of(error))
        outcome.tell(step.name)
        if step.name in MECHANISM_STEPS and step.name in self.results:
            print(self.results[step.name].provenance["finding"], file=sys.stderr)

    def _publish(self) -> None:
        write_manifest(self.folder, self.manifest)
        # Reads only what is saved, so drawing the report never starts an analysis.
        saved = SavedRun(self.folder, self.manifest)
        saved.results = self.results
        write_text(self.folder / REPORT, study_report(saved, self._drawn, self._judge))

    def __getitem__(self, name: str) -> Result:
        if name in STEPS and name not in self._attempted:
            self.run(with_needs({name}))
        return super().__getitem__(name)

    def run(self, steps: Sequence[Step]) -> None:
        steps = [step for step in steps if step.name not in self._attempted]
        with self._locked():
            for step in steps:
                if self.manifest["analyses"].get(step.name, {}).get("status") != "done":
                    self._record(step, Outcome("waiting"))
            # Before any result is replaced, so that a kill never leaves a new one under the old settings.
            write_manifest(self.folder, self.manifest)
            remove_leftovers(self.folder)
            for step, outcome in self._executor.perform_all(steps):
                self._take_in(step, outcome)
                self._publish()
