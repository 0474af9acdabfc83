"""A study spread over Ray. Each actor holds one copy of the model, and all write to the study's folder."""

import logging
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from unittest.mock import patch

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from cellmech.analyses.workspace import Shard
from cellmech.engine.backends.adapter import Model
from cellmech.errors import CellmechError, InputError, ModelError
from cellmech.study.folder import Briefing
from cellmech.study.plan import takes_turn_after
from cellmech.study.settings import Settings
from cellmech.study.step import Step
from cellmech.study.worker import Outcome, Worker

# Past this many, it is the work that kills the workers, as by running out of memory.
MOST_DEATHS = 3
# No analysis has this many passes, so its workers cannot be seeing each other's records.
MOST_ROUNDS = 50
PATIENCE = 300

Job = tuple[Step, Shard]


class ModelHolder:
    """The actor. It loads in a method of its own, since Ray reports an error in `__init__` as a death."""

    def start(self, load: Callable[[], Model], settings: Settings, folder: Path, home: Path, sign: Path) -> Briefing:
        if not (sign.exists() and home.is_dir()):
            raise InputError(f"A worker cannot see {folder}; run from, and write to, a disk that all nodes share.")
        os.chdir(home)
        self.worker = Worker(load(), settings, folder)
        return self.worker.briefing

    def perform(self, name: str, shard: Shard) -> Outcome:
        return self.worker.perform(name, shard)


def _resources(workers: int | None, device: str | None) -> tuple[int, dict[str, float]]:
    """Returns the number of workers, by default one for each GPU or else for each node, and what each reserves."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise InputError("The Ray cluster has no node with a CPU to spare; start a worker node first.")
    with_gpus = [node for node in nodes if node.get("GPU") and device != "cpu"]
    nodes, gpus = with_gpus or nodes, int(sum(node["GPU"] for node in with_gpus))
    if not workers:
        workers = gpus if gpus and device != "auto" else len(nodes)
    each = math.ceil(workers / len(nodes))

    def share(resource: str) -> float:
        part = min(node[resource] for node in nodes) / each
        return math.floor(part) if part >= 1 else math.floor(100 * part) / 100

    if not gpus:
        return workers, {"num_cpus": share("CPU")}
    whole = share("GPU") if device == "auto" else 1 / math.ceil(workers / gpus)
    return workers, {"num_cpus": min(1, share("CPU")), "num_gpus": whole}


class RayExecutor:
    """Every pass of an analysis is dealt out in shards. A dead worker's shard goes to another, which finds the
    records already made, and a new worker joins when it has loaded.
    """

    def __init__(self, workers: int, resources: dict[str, float], *starting: Any) -> None:
        self._create = partial(ray.remote(ModelHolder).options(**resources).remote)
        self._shards, self._starting = [Shard(number, workers) for number in range(workers)], starting
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, Job | None]] = {}
        self._deaths: Counter[str] = Counter()
        self._briefings: list[Briefing] = []
        for _ in range(workers):
            self._hire()
        while not self._briefings:
            self._wait()
        self.briefing = self._briefings[0]

    def _hire(self) -> None:
        actor: Any = self._create()
        self._busy[actor.start.remote(*self._starting)] = actor, None

    def _wait(self) -> tuple[Job | None, Outcome | None]:
        """Waits for the next job to end. It has no outcome if its worker died, and a worker that loaded had no job."""
        while not (ended := ray.wait(list(self._busy), timeout=PATIENCE)[0]):
            if not self._idle and not any(job for _, job in self._busy.values()):
                print("warning: No worker is ready: they are loading, or Ray has no room for them.", file=sys.stderr)
        actor, job = self._busy.pop(ended[0])
        try:
            answer = ray.get(ended[0])
        except (RayTaskError, RayActorError, OutOfMemoryError) as error:
            # Once some worker has loaded, another's failure to is its node's fault rather than the user's.
            if isinstance(error, RayTaskError) and (job or not self._briefings):
                raise (error.cause if isinstance(error.cause, CellmechError) else error) from None
            self._deaths[job[0].name if job else "loading"] += 1
            if self._deaths["loading"] > MOST_DEATHS * len(self._shards):
                raise ModelError("Workers keep dying as they load the model; ask for fewer --workers.") from None
            print("warning: A worker died. Its examples are redone, and another starts.", file=sys.stderr, flush=True)
            ray.kill(actor)
            self._hire()
            return job, None
        self._idle.append(actor)
        if job:
            return job, answer
        self._briefings.append(answer)
        if answer != self._briefings[0]:
            raise ModelError("The workers loaded different models, precisions or files; set --dtype and --device.")
        return None, None

    def perform_all(self, steps: Sequence[Step]) -> Iterator[tuple[Step, Outcome]]:
        """Deals out each step once all that it needs has ended, and again while its shards wait for each other."""
        left = {step.name: step for step in steps}
        queue: list[Job] = []
        rounds: Counter[str] = Counter()
        seconds: dict[str, float] = dict.fromkeys(left, 0.0)
        while left:
            dealt = {job[0].name for job in [*queue, *(job for _, job in self._busy.values())] if job}
            ready = [s for s in left.values() if s.name not in dealt and not left.keys() & takes_turn_after(s)]
            rounds.update(step.name for step in ready)
            queue += [(step, shard) for step in ready for shard in self._shards]
            queue.sort(key=lambda job: steps.index(job[0]))
            while queue and self._idle:
                actor, (step, shard) = self._idle.pop(), queue.pop(0)
                self._busy[actor.perform.remote(step.name, shard)] = actor, (step, shard)
            job, outcome = self._wait()
            if job is None or (name := job[0].name) not in left:
                continue
            if outcome is None and self._deaths[name] <= MOST_DEATHS * len(self._shards):
                queue.append(job)
                continue
            outcome = outcome or Outcome("failed", "its workers keep dying, perhaps for lack of memory")
            if outcome.status == "waiting" and rounds[name] > MOST_ROUNDS:
                outcome = Outcome("failed", "the workers do not see each other's records; check the shared disk")
            seconds[name] += outcome.seconds
            if outcome.status != "waiting":
                queue = [job for job in queue if job[0].name != name]
                yield left.pop(name), outcome._replace(seconds=seconds[name])


def start_local() -> None:
    """Starts a Ray on the loopback interface that calls nobody.

    Its API server would query cloud metadata addresses, even with the dashboard and usage statistics off, and there is
    no option to leave it out. The workers keep the command's priority: at Ray's niceness of 15 they hardly run beside
    any other work.
    """
    options = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
    with (
        patch.dict(os.environ, options),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)


@contextmanager
def on_ray(
    load: Callable[[], Model],
    settings: Settings,
    folder: Path,
    address: str | None,
    workers: int | None,
    device: str | None,
) -> Iterator[RayExecutor]:
    """Joins the cluster at `address`, or starts one on this machine for the length of the block."""
    try:
        if address:
            ray.init(address, logging_level=logging.ERROR)
        else:
            start_local()
    except (ConnectionError, ValueError, TimeoutError) as error:
        raise InputError(f"Cannot join Ray at {address}; check the address, and that the cluster is up.") from error
    try:
        with NamedTemporaryFile(dir=folder, prefix=".", suffix=".part") as sign:
            yield RayExecutor(*_resources(workers, device), load, settings, folder, Path.cwd(), Path(sign.name))
    finally:
        ray.shutdown()
