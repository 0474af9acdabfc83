"""What a step of a study may use: the model, the settings, the lookups and the results of earlier steps."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, cast

from cellmech.engine.backends.adapter import Model
from cellmech.errors import AnalysisFailedError, InconclusiveError, NotApplicableError
from cellmech.results.result import Ranking, Result
from cellmech.results.saved_run import STAGE_SOURCES, Evidence
from cellmech.results.stages import Stages
from cellmech.study.settings import EXTENT, Settings
from cellmech.tasks.lookup import Lookup, generate
from cellmech.tasks.splits import CHOOSING, Rule, split


class UndeclaredError(LookupError):
    """A step used a setting or a result that it does not declare. This is a fault in the step, not in its input."""


class _DeclaredSettings:
    """Stands in for the settings, and refuses those that may change between runs unless the step declares them."""

    def __init__(self, settings: Settings, reads: Collection[str]) -> None:
        self._settings, self._reads = settings, reads

    def __getattr__(self, name: str) -> Any:
        if name in EXTENT and name not in self._reads:
            raise UndeclaredError(f"This step reads the setting {name}; add it to the step's `reads`.")
        return getattr(self._settings, name)


class Context:
    """Gives a step its inputs. `needs` names the results that it may read, and `None` allows all."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        examples: Sequence[Lookup],
        results: Evidence | None = None,
        needs: Collection[str] | None = None,
    ) -> None:
        self.model, self.settings = model, settings
        self._examples, self._results, self._needs = examples, results or Evidence(), needs

    def limited_to(self, reads: Collection[str], needs: Collection[str]) -> "Context":
        """Returns a context that refuses any other changeable setting, and any other result."""
        settings = cast(Settings, _DeclaredSettings(self.settings, reads))
        return Context(self.model, settings, self._examples, self._results, needs)

    @property
    def examples(self) -> Sequence[Lookup]:
        """Gives the study's lookups. A step that uses them reads the setting `tables`."""
        _ = self.settings.tables
        return self._examples

    def first_examples(self, count: int) -> Sequence[Lookup]:
        """Returns the first lookups of the study's series. Generated ones may outnumber the study's own."""
        return self._examples[:count] if self.settings.files else self.generate(n=count)

    def generate(self, n: int | None = None, **changes: Any) -> list[Lookup]:
        """Generates the study's tables, with some of `cm.generate`'s arguments changed."""
        own = {name: getattr(self.settings, name) for name in ("rows", "columns", "seed", "format", "chat", "values")}
        return generate(n or self.settings.tables, **own | changes)

    @property
    def split_rule(self) -> Rule:
        return self._results.sides.rule

    @cached_property
    def choosing(self) -> list[Lookup]:
        """Gives the lookups on which heads are chosen."""
        return split(self.examples, CHOOSING, rule=self.split_rule)[0]

    @cached_property
    def testing(self) -> list[Lookup]:
        """Gives the other lookups, on which the chosen heads are tested."""
        return split(self.examples, CHOOSING, rule=self.split_rule)[1]

    def _evidence_for(self, name: str) -> Evidence:
        if self._needs is not None and name not in self._needs:
            raise UndeclaredError(f"This step reads the result of {name}; add it to the step's `needs`.")
        return self._results

    def result(self, name: str) -> Result:
        return self._evidence_for(name)[name]

    def optional(self, name: str) -> Result | None:
        """Returns a result that a model may lack. One that failed is an error, or this step would stay incomplete."""
        try:
            return self.result(name)
        except AnalysisFailedError:
            raise
        except (InconclusiveError, NotApplicableError):
            return None

    def ranking(self, name: str) -> Ranking:
        return self._evidence_for(name).ranking(name)

    def chosen(self, name: str) -> Ranking:
        """Returns a step's ranking from the choosing tables alone."""
        return self._evidence_for(name).chosen(name)

    @property
    def stages(self) -> Stages:
        """Gives the model's stages. A step that uses them reads the setting `stage_two`, and needs their sources."""
        _ = self.settings.stage_two
        for name in STAGE_SOURCES:
            self._evidence_for(name)
        return self._results.stages
