"""What a packed pass has to compute of each run: the part in which it differs from its base."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.edits import Edit
from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.tasks.tokens import common_length


@dataclass(eq=False)
class Branch:
    """A branch is the part of a run that differs from its base: positions from `start` on, layers from `layer` on."""

    trace: Trace
    base: Trace | None
    start: int
    layer: int
    offset: int = 0

    @classmethod
    def of(cls, adapter: Adapter, run: Run, room: int = 0) -> "Branch":
        trace, base = Trace(adapter, tuple(run.tokens), run.edits, run.keep, room, run.answered, run.stop), run.base
        for edit in run.edits:
            if not 0 <= edit.layer <= adapter.n_layers:
                raise edit.never_applied()
        if base is None:
            return cls(trace, None, 0, 0)
        new = run.edits[len(base.edits) :]
        if [*base.edits, *new] != list(run.edits) or not base.covers(run.keep | CACHE) or base.stop is not None:
            raise ValueError("A base's edits must be the run's first ones, and it must keep all that the run keeps.")
        if adapter.rotation_regime(len(trace)) != adapter.rotation_regime(len(base)):
            return cls(trace, None, 0, 0)
        common = common_length(trace.tokens, base.tokens)
        trace.start = min(common, len(trace) - 1, *(edit.first for edit in new))
        layer = min((edit.layer for edit in new), default=0)
        if common < len(trace) or ("residual", layer) not in base.buffers:
            layer = 0
        return cls(trace, base, trace.start, layer if run.stop is None else min(layer, run.stop))

    def __len__(self) -> int:
        return len(self.trace) - self.start

    @property
    def row(self) -> slice:
        return slice(self.offset, self.offset + len(self))

    @property
    def regime(self) -> int:
        """Only branches that have the same one can share a row."""
        return self.trace.adapter.rotation_regime(len(self.trace))

    @property
    def edits(self) -> Sequence[Edit]:
        """These edits are still to be applied. The base's others are already in the stream where the branch joins."""
        if self.base is None or not self.layer:
            return self.trace.edits
        inherited = [edit for edit in self.base.edits if edit.layer >= self.layer]
        pending = [edit for edit in inherited if (edit.site, edit.layer) != ("residual", self.layer)]
        return [*pending, *self.trace.edits[len(self.base.edits) :]]

    def inherit(self) -> None:
        """Copy from the base whatever is to be kept of the layers that will not be computed."""
        if self.base is None:
            return
        self.trace.rules |= self.base.rules
        for (site, layer), buffer in self.base.buffers.items():
            if layer < self.layer and self.trace.keeps(site, layer):
                self.trace.write(site, layer, 0, buffer[: len(self.trace)])

    def record(self, site: str, layer: int, row: Tensor) -> None:
        """Keep this branch's part of a row, after its base's part.

        That is copied only now, so the base may be earlier in the same pass.
        """
        if self.start and self.base is not None and self.base is not self.trace:
            self.trace.write(site, layer, 0, self.base.held(site, layer)[: self.start])
        self.trace.write(site, layer, self.start, row[self.row])


def within_budget(branches: Sequence[Branch], tokens: int) -> Iterator[list[Branch]]:
    """Yield consecutive groups of at most `tokens` tokens. A longer branch is a group of its own."""
    group: list[Branch] = []
    size = 0
    for branch in branches:
        if group and size + len(branch) > tokens:
            yield group
            group, size = [], 0
        group.append(branch)
        size += len(branch)
    if group:
        yield group
