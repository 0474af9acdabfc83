"""What the analyses of one study share: a runner, the stored records, and this process's share of the work."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from cellmech.engine.backends.adapter import Model
from cellmech.engine.runner import Runner
from cellmech.results.records import RecordStore
from cellmech.tasks.splits import ItemT, Rule


class Shard(NamedTuple):
    """A shard is one of `total` shares of every pass over the examples, numbered from 0."""

    number: int = 0
    total: int = 1

    def of(self, items: Sequence[ItemT]) -> list[ItemT]:
        """Return this shard's items.

        Tables are dealt in turn, so that shares are even and a table's clean run serves all its analyses.
        """
        tables = set(list(dict.fromkeys(item.table_id for item in items))[self.number :: self.total])
        return [item for item in items if item.table_id in tables]

    def fits(self, key: str) -> bool:
        """Say whether this shard makes the fit with this key.

        A fit's running sums are too large to pass around, so one shard makes all of it.
        """
        return int(key, 16) % self.total == self.number


class Pending(Exception):
    """This shard has done its share of a pass, and the analysis cannot go on until the others have."""


@dataclass(frozen=True)
class Workspace:
    """A workspace holds what the analyses of one study share: a runner with its clean runs, and the stored records."""

    runner: Runner
    store: RecordStore | None = None
    shard: Shard = Shard()  # noqa: RUF009
    split_rule: Rule = "dealt"


_workspace: ContextVar[Workspace | None] = ContextVar("workspace", default=None)


@contextmanager
def working_in(workspace: Workspace) -> Iterator[None]:
    token = _workspace.set(workspace)
    try:
        yield
    finally:
        _workspace.reset(token)


def workspace_for(model: Model, memory: int | None) -> Workspace:
    """Give the workspace in force if it is this model's, or else a new one that stores nothing."""
    workspace = _workspace.get()
    if workspace is None or workspace.runner.adapter.model is not model:
        return Workspace(Runner(model, memory))
    return workspace
