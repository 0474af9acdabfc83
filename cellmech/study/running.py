"""Running a study: each analysis in turn, saved and reported as it ends."""

import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cellmech.analyses.mapping import Analysis, Workspace, working_in
from cellmech.analyses.upstream import take_heads
from cellmech.engine.adapter import Model
from cellmech.engine.models import checksum, describe
from cellmech.engine.runner import Runner
from cellmech.errors import (
    CellmechError,
    Excluded,
    InconclusiveError,
    InputError,
    NoExamplesError,
    NotApplicableError,
)
from cellmech.figures.report import Section, result_section, study_report
from cellmech.files import write_text
from cellmech.results.records import RecordStore
from cellmech.results.result import Result, load_result
from cellmech.results.saved_run import Evidence, SavedRun
from cellmech.study.examples import study_examples
from cellmech.study.folder import REPORT, open_manifest, write_manifest
from cellmech.study.plan import STEPS, outdated_by
from cellmech.study.settings import Settings
from cellmech.study.steps import Context, Step
from cellmech.tasks.counterfactuals import nothing_left

# Bytes of clean runs kept for later analyses to share.
RETAINED = 2 << 30


class Study(SavedRun):
    """A study in progress. Asking for a result runs its analysis, once, from whatever records exist."""

    def __init__(self, model: Model, settings: Settings, folder: Path) -> None:
        runner = Runner(model, retain=RETAINED)
        settings = settings.for_model(runner.adapter.n_layers * runner.adapter.n_heads)
        examples, notices = study_examples(settings)
        manifest, changed = open_manifest(folder, settings, describe(model) | {"checksum": checksum(model)})
        super().__init__(folder, manifest | {"notices": notices})
        self.context = Context(model, settings, examples, self)
        self._workspace = Workspace(runner, RecordStore(folder / "records"))
        self._attempted: set[str] = set()
        self._drawn: dict[str, Section] = {}
        self._check_model(runner)
        self._set_aside(outdated_by(changed))

    def _set_aside(self, outdated: set[str]) -> None:
        """Results that are outdated or unreadable wait to be made again, from their records where those fit."""
        for name, entry in self.manifest["analyses"].items():
            if entry["status"] == "done" and name not in outdated:
                with suppress(InputError):
                    self.results[name] = load_result(self.path(name))
            if name in outdated or (entry["status"] == "done" and name not in self.results):
                entry["status"] = "waiting"

    def _check_model(self, runner: Runner) -> None:
        for layer in self.stage_two or ():
            runner.adapter.check_layer(layer)
        if self.context.settings.chat and not runner.encoder.tokenizer.chat_template:
            raise InputError("This model has no chat template; leave out --chat.")
        if heads := self.context.settings.heads:
            with working_in(self._workspace):
                take_heads(Analysis(self.context.model, "ablation"), heads, None, ())
        prompts, excluded = [], {}
        for example in self.context.examples:
            try:
                prompts.append(runner.encoder.encode(example.prompt).ids)
            except Excluded as reason:
                excluded[example.id] = str(reason)
        if not prompts:
            raise nothing_left("prompt", excluded)
        runner.check(max(prompts, key=len))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            lock = FileLock(self.folder / ".lock", is_singleton=True).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another study is running in {self.folder}; wait, or choose another --out.") from None
        with lock:
            yield

    def _record(self, step: Step, status: str, message: str = "", seconds: float = 0) -> None:
        note = step.note(self.context.settings)
        entry = {
            "title": step.title,
            "status": status,
            "message": message,
            "note": note,
            "seconds": round(seconds, 1),
        }
        analyses = self.manifest["analyses"] | {step.name: entry}
        self.manifest["analyses"] = {name: analyses[name] for name in STEPS if name in analyses}

    def _publish(self) -> None:
        write_manifest(self.folder, self.manifest)
        # Reads only what is saved, so drawing the report never starts an analysis.
        saved = SavedRun(self.folder, self.manifest)
        saved.results = self.results
        write_text(self.folder / REPORT, study_report(saved, self._drawn))

    def _attempt(self, step: Step) -> None:
        """A failure is recorded, and loses nothing else."""
        self._attempted.add(step.name)
        self.results.pop(step.name, None)
        self._drawn.pop(step.name, None)
        started, status, message = time.perf_counter(), "done", ""
        try:
            for name in step.needs:
                self.get(name)
            with working_in(self._workspace):
                result = step.run(self.context)
            result.save(self.path(step.name))
            entry = {"title": step.title, "note": step.note(self.context.settings)}
            self._drawn[step.name] = result_section(step.name, entry, result)
            self.results[step.name] = result
        except NotApplicableError as error:
            status, message = "not applicable", str(error)
        except (NoExamplesError, InconclusiveError) as error:
            status, message = "skipped", str(error)
        except CellmechError as error:
            status, message = "failed", str(error)
        except Exception as error:
            traceback.print_exc()
            status, message = "failed", f"{type(error).__name__}: {error}"
        seconds = time.perf_counter() - started
        self._record(step, status, message, seconds)
        print(f"{step.name}: {status} in {seconds:.0f} s. {message}".strip(), file=sys.stderr, flush=True)
        self._publish()

    def __getitem__(self, name: str) -> Result:
        if name in STEPS and name not in self._attempted:
            with self._locked():
                self._attempt(STEPS[name])
        return super().__getitem__(name)

    def run(self, steps: Sequence[Step]) -> None:
        with self._locked():
            for step in steps:
                if self.manifest["analyses"].get(step.name, {}).get("status") != "done":
                    self._record(step, "waiting")
            for step in steps:
                if step.name not in self._attempted:
                    self._attempt(step)


def run_alone(model: Model, settings: Settings, name: str) -> Evidence:
    """One step that needs no other, with nothing written to disk."""
    settings = settings.for_model(model.cfg.n_layers * model.cfg.n_heads)
    return Evidence({name: STEPS[name].run(Context(model, settings, study_examples(settings)[0]))})
