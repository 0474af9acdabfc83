"""Many runs in one pass through the model's own blocks, doing none of the work that a base run has done.

The runs' tokens lie end to end in one row, ordered by the layer at which each joins, so every weight
matrix is read once and nothing is padded. Only attention tells the runs apart.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from cellmech.engine.attention_rules import AttentionRule, Reach
from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.edits import Edit, attention_edits
from cellmech.engine.packing.attending import attend, attend_edited
from cellmech.engine.sites import SITES
from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.tasks.tokens import common_length

# Runs that share a base attend together under one mask, whose cost grows with the square of this.
PACK_TOKENS = 96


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
        trace, base = Trace(adapter, tuple(run.tokens), run.edits, run.keep, room, run.answered), run.base
        if base is None:
            return cls(trace, None, 0, 0)
        new = run.edits[len(base.edits) :]
        if [*base.edits, *new] != list(run.edits) or not run.keep | CACHE <= base.keep:
            raise ValueError("A base's edits must be the run's first ones, and it must keep all that the run keeps.")
        if adapter.rotation_regime(len(trace)) != adapter.rotation_regime(len(base)):
            return cls(trace, None, 0, 0)
        common = common_length(trace.tokens, base.tokens)
        start = min(common, len(trace) - 1, *(edit.first for edit in new))
        if common < len(trace) or ("residual", 0) not in base.buffers:
            return cls(trace, base, start, 0)
        return cls(trace, base, start, min((edit.layer for edit in new), default=0))

    def __len__(self) -> int:
        return len(self.trace) - self.start

    @property
    def row(self) -> slice:
        return slice(self.offset, self.offset + len(self))

    @property
    def regime(self) -> int:
        """Only branches that have the same one can share a row."""
        return self.trace.adapter.rotation_regime(len(self.trace))

    def inherit(self) -> None:
        """Copy from the base whatever is to be kept of the layers that will not be computed."""
        if self.base is None:
            return
        self.trace.rules |= self.base.rules
        for (site, layer), buffer in self.base.buffers.items():
            if site in self.trace.keep and layer < self.layer:
                self.trace.write(site, layer, 0, buffer[: len(self.trace)])

    def record(self, site: str, layer: int, row: Tensor) -> None:
        """Keep this branch's part of a row, after its base's part.

        That is copied only now, so the base may be earlier in the same pass.
        """
        if self.start and self.base is not None and self.base is not self.trace:
            self.trace.write(site, layer, 0, self.base.held(site, layer)[: self.start])
        self.trace.write(site, layer, self.start, row[self.row])


class _Pack:
    """A pack holds short branches of one base, which read its keys and values in a single call."""

    def __init__(self, branches: list[Branch], device: torch.device) -> None:
        self.branches, self.base = branches, branches[0].base
        self.start, self.past = min(b.start for b in branches), max(b.start for b in branches)
        tokens = [(b.offset + at, b.offset, b.start, b.start + at) for b in branches for at in range(len(b))]
        self.layers = [branch.layer for branch in branches for _ in range(len(branch))]
        self.rows, self._owners, self._starts, self._positions = torch.tensor(tokens, device=device).T
        self._masks: dict[Reach, Tensor] = {}

    def _visible(self, reach: Reach, first: int) -> Tensor:
        """Say which of the base's keys from position `first` on, and which of the pack's own, each token sees."""
        if reach not in self._masks:
            of_base = torch.arange(first, self.past, device=self.rows.device)
            allowed = torch.cat([of_base < self._starts[:, None], self._owners[:, None] == self._owners], dim=1)
            self._masks[reach] = allowed & reach.sees(self._positions, torch.cat([of_base, self._positions]))
        return self._masks[reach]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule, z: Tensor) -> None:
        joined = bisect_right(self.layers, layer)
        if joined and self.base is not None:
            rows, first = self.rows[:joined].to(query.device), max(0, rule.reach.earliest(self.start))
            key = torch.cat([self.base.held("key", layer)[first : self.past], key[rows]])
            value = torch.cat([self.base.held("value", layer)[first : self.past], value[rows]])
            visible = self._visible(rule.reach, first)[:joined, : len(key)]
            z[rows] = attend(query[rows], key, value, visible.to(z.device), rule)


def _can_share_a_pack(branch: Branch) -> bool:
    if branch.base is None or branch.trace.keep or len(branch) > PACK_TOKENS // 2:
        return False
    return all(SITES[edit.site].packs for edit in branch.trace.edits)


def _packs(branches: Sequence[Branch], device: torch.device) -> Iterator[_Pack]:
    families = defaultdict(list)
    for branch in branches:
        families[branch.base].append(branch)
    for family in families.values():
        for group in within_budget(family, PACK_TOKENS):
            yield _Pack(group, device)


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


class PackedPass:
    """A packed pass fills the traces of `branches`, which must be of one regime, ordered by layer, and each after
    its base.
    """

    def __init__(self, adapter: Adapter, branches: Sequence[Branch]) -> None:
        self.adapter, self.branches = adapter, branches
        self.edits: dict[tuple[str, int], list[tuple[Branch, Edit]]] = defaultdict(list)
        self.joining: dict[int, list[Branch]] = defaultdict(list)
        offset = 0
        for branch in branches:
            branch.offset, offset = offset, offset + len(branch)
            self.joining[branch.layer].append(branch)
            for edit in branch.trace.edits:
                self.edits[edit.site, edit.layer].append((branch, edit))
        self.recording = [branch for branch in branches if branch.trace.keep]
        self.alone = [branch for branch in branches if not _can_share_a_pack(branch)]
        self.packs = list(_packs(list(filter(_can_share_a_pack, branches)), adapter.device))

    def run(self) -> None:
        adapter = self.adapter
        spans = [position for branch in self.branches for position in range(branch.start, len(branch.trace))]
        positions = torch.tensor(spans, device=adapter.device)
        tokens = [token for branch in self.branches for token in branch.trace.tokens[branch.start :]]
        for branch in self.recording:
            branch.inherit()
        ends = positions.new_tensor([branch.row.stop - 1 for branch in self.branches])
        residual: Tensor | None = None
        with (
            adapter.evaluating(),
            adapter.blocks(positions.new_tensor(tokens), positions, self) as blocks,
            adapter.routing(self.visit),
        ):
            for layer in range(self.branches[0].layer, adapter.n_layers):
                if joining := self._entering(layer, blocks.embedded):
                    here = [] if residual is None else [residual.to(joining[0].device)]
                    residual = torch.cat(here + joining)
                assert residual is not None
                with self._sparing(layer, ends):
                    residual = blocks.run(layer, self.visit("residual", layer, residual))
        assert residual is not None
        self.visit("residual", adapter.n_layers, residual)
        for branch, final in zip(self.branches, residual[ends.to(residual.device)], strict=True):
            branch.trace.final = final

    def _sparing(self, layer: int, ends: Tensor) -> AbstractContextManager[object]:
        """Run the last block's MLP on each run's last token alone, since nothing else is read unless more is kept or
        edited.
        """
        kept = any(branch.trace.keep & {"residual", "experts"} for branch in self.recording)
        spare = layer == self.adapter.n_layers - 1 and not kept and not self.edits["router", layer]
        return self.adapter.mlp_only_at(layer, ends) if spare else nullcontext()

    def _entering(self, layer: int, embedded: Tensor) -> list[Tensor]:
        branches = self.joining[layer]
        if layer == 0 and branches:
            return [embedded[: branches[-1].row.stop]]
        return [b.base["residual", layer][b.start : len(b.trace)] for b in branches if b.base is not None]

    def visit(self, site: str, layer: int, activation: Tensor) -> Tensor:
        """Apply the edits at one site, in place, and then record it."""
        for branch, edit in self.edits[site, layer]:
            if branch.layer <= layer:
                activation[branch.row] = edit.apply(activation[branch.row], branch.start)
        for branch in self.recording:
            if branch.layer <= layer and site in branch.trace.keep:
                branch.record(site, layer, activation)
        return activation

    def mix(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        """Return the heads' outputs for the whole row, in which each branch sees only its own past."""
        for site, activation in (("query", query), ("key", key), ("value", value)):
            self.visit(site, layer, activation)
        for branch in self.recording:
            branch.trace.rules[layer] = rule
        z = query.new_empty(*query.shape[:2], value.shape[-1])
        for pack in self.packs:
            pack.attend(layer, query, key, value, rule, z)
        for branch in self.alone:
            if branch.layer <= layer:
                seen = self._seen(branch, "key", layer, key), self._seen(branch, "value", layer, value)
                if edits := attention_edits(branch.trace.edits, layer):
                    z[branch.row] = attend_edited(query[branch.row], *seen, rule, edits)
                else:
                    z[branch.row] = attend(query[branch.row], *seen, None, rule)
        return z

    @staticmethod
    def _seen(branch: Branch, site: str, layer: int, row: Tensor) -> Tensor:
        """Return a branch's keys or values from position 0."""
        if site in branch.trace.keep:
            return branch.trace.held(site, layer)
        if branch.base is None:
            return row[branch.row]
        return torch.cat([branch.base.held(site, layer)[: branch.start], row[branch.row]])
