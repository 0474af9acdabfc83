"""One copy of a model at work on a study's analyses, alone or as one of several on a shared folder."""

import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.upstream import take_heads
from cellmech.analyses.workspace import Pending, Shard, Workspace, working_in
from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.models import adapter_for, checksum, describe, encoder_for
from cellmech.engine.keeping import CleanRuns
from cellmech.engine.runner import Runner
from cellmech.errors import (
    AnalysisFailedError,
    CellmechError,
    Excluded,
    InconclusiveError,
    InputError,
    NoExamplesError,
    NotApplicableError,
)
from cellmech.hashing import digest
from cellmech.results.manifest import MANIFEST
from cellmech.results.records import RecordStore
from cellmech.results.result import Result
from cellmech.results.saved_run import SavedRun
from cellmech.study.context import Context
from cellmech.study.examples import input_digests, study_examples
from cellmech.study.folder import SAME_MODEL, Briefing, open_manifest, split_rule_in, write_manifest
from cellmech.study.plan import STEPS
from cellmech.study.settings import Settings
from cellmech.study.step import Step
from cellmech.tasks.counterfactuals import nothing_left
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.splits import Sides
from cellmech.tasks.tokens import Encoder

EVERYTHING = Shard()


class Outcome(NamedTuple):
    """`status` is done, failed, skipped, not applicable, or waiting for other shards."""

    status: str
    message: str = ""
    seconds: float = 0

    @classmethod
    def of(cls, error: Exception) -> "Outcome":
        if isinstance(error, NotApplicableError):
            return cls("not applicable", str(error))
        # What builds on a crash fails with it. As a skip, it would let its claims pass for inconclusive.
        if isinstance(error, NoExamplesError | InconclusiveError) and not isinstance(error, AnalysisFailedError):
            return cls("skipped", str(error))
        if isinstance(error, CellmechError):
            return cls("failed", str(error))
        traceback.print_exception(error)
        return cls("failed", f"{type(error).__name__}: {error}")

    def tell(self, name: str) -> None:
        print(f"{name}: {self.status} in {self.seconds:.0f} s. {self.message}".strip(), file=sys.stderr, flush=True)


def _prompts(encoder: Encoder, examples: Sequence[Lookup], chat: bool) -> list[tuple[int, ...]]:
    """Tokenises the examples that the model can read, of which there must be one."""
    if chat and not encoder.tokenizer.chat_template:
        raise InputError("This model has no chat template; leave out --chat.")
    prompts, excluded = [], {}
    for example in examples:
        try:
            prompts.append(encoder.encode(example.prompt).ids)
        except Excluded as reason:
            excluded[example.id] = str(reason)
    if not prompts:
        raise nothing_left("prompt", excluded)
    return prompts


class Worker(SavedRun):
    """All that a worker knows it can make again from the records, so any worker can take over from another."""

    def __init__(self, model: Model, settings: Settings, folder: Path) -> None:
        adapter = adapter_for(model)
        settings = settings.for_model(adapter.n_layers * adapter.n_heads)
        examples, notices = study_examples(settings)
        prompts = _prompts(encoder_for(model), examples, settings.chat)
        self.runner = Runner(model, kept=CleanRuns.for_model(model, folder, prompts))
        identity = describe(model) | {"checksum": checksum(model)}
        sides = Sides.of(examples, split_rule_in(folder))
        self.briefing = Briefing(settings, identity, input_digests(settings), notices, asdict(sides))
        super().__init__(folder, self.briefing.manifest())
        self.context = Context(model, settings, examples, self)
        self._store = RecordStore(folder / "records", digest([identity[name] for name in SAME_MODEL]))
        self._workspace = Workspace(self.runner, self._store, split_rule=sides.rule)
        for layer in self.stage_two or ():
            adapter.check_layer(layer)
        if settings.heads:
            with working_in(self._workspace):
                take_heads(Analysis(model, "ablation"), settings.heads, None, ())
        self.runner.check(max(prompts, key=len))

    def _result_of(self, step: Step) -> Result:
        """Performs a step. If it crashes on records without a seal, it makes those again and has a second try."""
        store, seen = self._store, self._store.unsealed
        try:
            return step.perform(self.context)
        except (Pending, CellmechError):
            raise
        except Exception:
            if store.unsealed == seen or not store.trusts_unsealed:
                raise
        store.trusts_unsealed = False
        try:
            return step.perform(self.context)
        finally:
            store.trusts_unsealed = True

    def _settle(self, name: str) -> Outcome:
        """Runs an analysis, once. A failure is noted, and loses nothing else."""
        analyses = self.manifest["analyses"]
        if name not in analyses:
            try:
                with working_in(self._workspace):
                    self.results[name], outcome = self._result_of(STEPS[name]), Outcome("done")
            except Pending:
                raise
            except Exception as error:
                outcome = Outcome.of(error)
            analyses[name] = outcome._asdict()
        return Outcome(**analyses[name])

    def __getitem__(self, name: str) -> Result:
        self._settle(name)
        return super().__getitem__(name)

    def perform(self, name: str, shard: Shard = EVERYTHING, save: bool = True) -> Outcome:
        """Does a shard's part of an analysis. If that leaves no record missing, it makes the result."""
        started, self._workspace = time.perf_counter(), replace(self._workspace, shard=shard)
        try:
            outcome = self._settle(name)
        except Pending:
            outcome = Outcome("waiting")
        if save and outcome.status == "done":
            self.results[name].save(self.path(name))
        return outcome._replace(seconds=time.perf_counter() - started)

    def perform_all(self, steps: Sequence[Step]) -> Iterator[tuple[Step, Outcome]]:
        return ((step, self.perform(step.name)) for step in steps)

    def contribute(self, steps: Sequence[Step], shard: Shard) -> dict[str, Outcome]:
        """Writes every record that is this shard's and can be made yet. It never waits for the others, which a
        scheduler may not have started, and it leaves results and the report to the merge.
        """
        manifest, _ = open_manifest(self.folder, self.briefing)
        if not (self.folder / MANIFEST).exists():
            write_manifest(self.folder, manifest)
        outcomes, written = {step.name: Outcome("waiting") for step in steps}, -1
        while written < self._store.written:
            written = self._store.written
            for name in [name for name, outcome in outcomes.items() if outcome.status == "waiting"]:
                outcome = self.perform(name, shard, save=False)
                outcomes[name] = outcome._replace(seconds=outcome.seconds + outcomes[name].seconds)
        return outcomes
