"""One progress bar for a whole study, which moves with every row of tokens that the model reads."""

import sys
import time
from collections.abc import Iterator, Sequence

from tqdm.auto import tqdm

from cellmech.study.costs import Rates
from cellmech.study.forecast import costs_left, duration, load_of, up_to_date
from cellmech.study.step import Step
from cellmech.study.worker import Outcome, Worker

# Work is counted in tokens. A pass reads every weight, which costs a CPU about as much as this many tokens more.
PASS_TOKENS = 30
# A step that outruns its estimate waits here, so that the bar never goes back.
NEARLY_DONE = 0.95
_FORMAT = "{percentage:3.0f}%|{bar:20}| {elapsed} gone, {desc}"


class Pace:
    """Tells how much of some steps is done, and how long the rest will take at the rate so far.

    `costs` are the steps' estimates. Only work that was really done sets the rate, so stored records do not flatter it.
    """

    def __init__(self, costs: Sequence[float]) -> None:
        self._costs, self._finished = costs, 0
        self._work = self._work_in_step = 0.0

    def add(self, work: float) -> None:
        self._work += work
        self._work_in_step += work

    def finish_step(self) -> None:
        self._finished, self._work_in_step = self._finished + 1, 0

    @property
    def _left(self) -> float:
        waiting = self._costs[self._finished :]
        return sum(waiting) - min(self._work_in_step, NEARLY_DONE * waiting[0]) if waiting else 0

    @property
    def share(self) -> float:
        return 1 - self._left / (sum(self._costs) or 1)

    def seconds_left(self, elapsed: float) -> float | None:
        return self._left * elapsed / self._work if self._work else None


class WithProgress:
    """Runs a worker's steps as the worker does, under a progress bar on stderr."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self.briefing = worker, worker.briefing
        self._load = load_of(worker, Rates(token=1, step=PASS_TOKENS), lambda axis, protocol: 1)
        # Read now, since a study stores its new settings before it runs a step.
        self._done = up_to_date(worker)

    def perform_all(self, steps: Sequence[Step]) -> Iterator[tuple[Step, Outcome]]:
        costs = costs_left(steps, self._done, self._load)
        pace, started = Pace([costs.get(step.name, 0) for step in steps]), time.perf_counter()
        # A log gets fewer lines than a terminal.
        interval = 0.2 if sys.stderr.isatty() else 5
        current = ""

        def advance(tokens: float) -> None:
            pace.add(tokens + PASS_TOKENS)
            left = duration(pace.seconds_left(time.perf_counter() - started) or 0)
            bar.set_description_str(f"about {left} left: {current}", refresh=False)
            bar.update(pace.share - bar.n)

        options = {"bar_format": _FORMAT, "leave": False, "mininterval": interval, "miniters": 0}
        with tqdm(total=1, desc="starting", **options) as bar, self._worker.runner.watched_by(advance):
            for step in steps:
                current = step.name
                outcome = self._worker.perform(step.name)
                pace.finish_step()
                bar.clear()
                yield step, outcome
