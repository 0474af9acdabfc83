"""Which of a study's steps do not apply to a model, found by starting each one and stopping at its first pass.

An analysis refuses a model before it runs any example, so the reasons are the ones that a study would give.
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from cellmech.analyses.workspace import Pending, Shard, Workspace, working_in
from cellmech.engine.backends.adapter import Model
from cellmech.engine.runner import Runner
from cellmech.errors import CellmechError, NotApplicableError
from cellmech.results.records import RecordStore
from cellmech.results.result import Ranking, Result
from cellmech.results.saved_run import Evidence
from cellmech.results.stages import Stages
from cellmech.study.context import Context
from cellmech.study.examples import study_examples
from cellmech.study.plan import STEPS
from cellmech.study.settings import settings_for
from cellmech.tasks.splits import ItemT

# Steps make their pairs before they stop, which takes seconds on more or larger tables.
_SMALL = settings_for("quick", tables=12, rows=(3, 3), columns=(4, 4), questions=4)


class _Idle(Shard):
    """This shard has no share of any pass, so an analysis is `Pending` as soon as it would run the model."""

    def of(self, items: Sequence[ItemT]) -> list[ItemT]:
        return []

    def fits(self, key: str) -> bool:
        return False


class _ToCome(Ranking):
    """A step may fetch this result, and so go on to fetch others, but it is `Pending` as soon as it is read."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise Pending


class _Unmeasured(Evidence):
    """These are the results of earlier steps, each of which is either still to come or does not apply."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.reasons: dict[str, str] = {}
        self._layers = layers

    @property
    def stages(self) -> Stages:
        """Any stages will do, and they let a step go on to whatever else it needs."""
        return Stages.around(range(self._layers // 2, self._layers // 2 + 1), self._layers)

    def _fetch(self, name: str) -> Result:
        if name in self.reasons:
            raise NotApplicableError(self.reasons[name])
        return _ToCome()


def steps_not_applicable(model: Model) -> dict[str, str]:
    """Gives the reason for each step that a study would find not applicable to the model."""
    runner = Runner(model)
    layers, heads = runner.adapter.n_layers, runner.adapter.n_heads
    earlier, settings = _Unmeasured(layers), _SMALL.for_model(layers * heads)
    context = Context(model, settings, study_examples(settings)[0], earlier)
    with TemporaryDirectory() as empty, working_in(Workspace(runner, RecordStore(Path(empty)), _Idle(0, 2))):
        for step in STEPS.values():
            try:
                step.perform(context)
            except NotApplicableError as reason:
                earlier.reasons[step.name] = str(reason)
            except (Pending, CellmechError):
                continue
    return earlier.reasons
