"""An analysis as a study runs it, with all the facts by which a study plans, resumes and prices it."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass

from cellmech.errors import check_choice
from cellmech.results.result import Result
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.settings import EXTENT, Settings

CELL_LOCATION, CLOSER_LOOK = PAPERS = "cell-location", "closer-look"


@dataclass(frozen=True)
class Step:
    """One analysis of a study. Every module in `steps/` lists its own in `STEPS`."""

    name: str
    title: str
    run: Callable[[Context], Result]
    _: KW_ONLY
    reads: Collection[str]
    """The settings that it reads, of those that may change between runs. Reading another is an error."""
    cost: Callable[[Load], float]
    """The seconds that it takes, for a dry run."""
    turn: int
    """Steps run in the order of their turns: the cheap and telling ones first, and each after those that it needs."""
    needs: tuple[str, ...] = ()
    """The steps whose results it reads. Reading another is an error."""
    shares: str | None = None
    """A name for records that other steps make too. Steps that give the same name never run at once."""
    paper: str | None = None
    """The word by which `--only` and `--skip` name it along with the rest of its paper."""
    note: Callable[[Settings], str] = lambda settings: ""
    """What the report says that these settings left out."""
    wanted: Callable[[Settings], bool] = lambda settings: True
    """Whether a study with these settings runs it without being asked by name."""
    always: bool = False
    """Whether it runs whatever `--only` and `--skip` say."""
    brief: bool = False
    """Whether the brief study runs it."""
    revision: int = 1
    """Raised when its method is corrected, so that a resumed study sets the older result aside."""

    def __post_init__(self) -> None:
        for setting in self.reads:
            check_choice(f"A setting that {self.name} reads", setting, EXTENT)
        check_choice(f"The paper of {self.name}", self.paper, (*PAPERS, None))

    def perform(self, context: Context) -> Result:
        """Runs the step with access to only what it declares, so that its result cannot go stale unnoticed."""
        return self.run(context.limited_to(self.reads, self.needs))
