"""An analysis as a study runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cellmech.engine.backends.adapter import Model
from cellmech.errors import AnalysisFailedError, InconclusiveError, NotApplicableError
from cellmech.results.result import Ranking, Result
from cellmech.results.saved_run import Evidence
from cellmech.study.settings import Settings
from cellmech.tasks.lookup import Lookup, generate
from cellmech.tasks.splits import CHOOSING, split


@dataclass(frozen=True)
class Context:
    """What a step may use. `results` holds at least the steps that it `needs`."""

    model: Model
    settings: Settings
    examples: Sequence[Lookup]
    results: Evidence = field(default_factory=Evidence)

    def generate(self, **changes: Any) -> list[Lookup]:
        """The study's generated tables, with some of `cm.generate`'s arguments changed."""
        own = {name: getattr(self.settings, name) for name in ("rows", "columns", "seed", "format", "chat")}
        return generate(**{"n": self.settings.tables, **own, **changes})

    @cached_property
    def choosing(self) -> list[Lookup]:
        return split(self.examples, CHOOSING)[0]

    @cached_property
    def testing(self) -> list[Lookup]:
        return split(self.examples, CHOOSING)[1]

    def optional(self, name: str) -> Result | None:
        """An input that a model may lack. One that failed is an error, or the result would stay incomplete."""
        try:
            return self.results[name]
        except AnalysisFailedError:
            raise
        except (InconclusiveError, NotApplicableError):
            return None

    def chosen(self, name: str) -> Ranking:
        """A step's ranking from the choosing tables alone."""
        return self.results.chosen(name)


@dataclass(frozen=True)
class Step:
    """`note` tells the reader what these settings left out, and `wanted` whether they include it at all."""

    name: str
    title: str
    run: Callable[[Context], Result]
    needs: tuple[str, ...] = ()
    note: Callable[[Settings], str] = lambda settings: ""
    wanted: Callable[[Settings], bool] = lambda settings: True
