"""A study's steps run on demand, with nothing written to disk."""

from typing import Any

from cellmech.analyses.pairs.circuit import find_circuit, halves
from cellmech.analyses.pairs.counterfactuals import counterfactuals
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.engine.backends.adapter import Model
from cellmech.engine.keeping import CleanRuns
from cellmech.engine.runner import Runner
from cellmech.results.result import Result
from cellmech.results.saved_run import Evidence
from cellmech.study.context import Context
from cellmech.study.examples import study_examples
from cellmech.study.plan import STEPS
from cellmech.study.settings import Settings
from cellmech.study.steps.circuits import families
from cellmech.tasks.splits import Sides


class UnsavedStudy(Evidence):
    def __init__(self, model: Model, settings: Settings) -> None:
        settings = settings.for_model(model.cfg.n_layers * model.cfg.n_heads)
        examples, _ = study_examples(settings)
        super().__init__(sides=Sides.of(examples))
        self._context = Context(model, settings, examples, self)
        self._workspace = Workspace(Runner(model, kept=CleanRuns()))

    def _fetch(self, name: str) -> Result:
        with working_in(self._workspace):
            return STEPS[name].perform(self._context)

    def circuit(self, change: Any, protocol: Any, keep: float, unit: Any = "head") -> Result:
        """Finds a circuit. Only one of whole heads is labelled with the families, which take long to rank."""
        model, settings = self._context.model, self._context.settings
        pairs = counterfactuals(model, self._context.examples, change, protocol, settings.seed)
        halves(pairs)  # Too few pairs are refused before the families are ranked.
        known = families(self._context) if unit == "head" else None
        with working_in(self._workspace):
            return find_circuit(
                model, pairs, keep, unit=unit, families=known, controls=settings.controls, seed=settings.seed
            )
