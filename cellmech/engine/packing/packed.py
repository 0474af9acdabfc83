"""Many runs in one pass through the model's own blocks, doing none of the work that a base run has done.

The runs' tokens lie end to end in one row, ordered by the layer at which each joins, so every weight
matrix is read once and nothing is padded. Only attention tells the runs apart.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

from cellmech.engine.attention_rules import AttentionRule, Reach
from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.edits import Edit
from cellmech.engine.hooking import Hook, attached, changing
from cellmech.engine.packing.attending import attend, attend_edited
from cellmech.engine.packing.branches import Branch, within_budget
from cellmech.engine.sites import SITES, Part
from cellmech.engine.trace import CACHE, kept_sites

# Runs that share a base attend together under one mask, whose cost grows with the square of this.
PACK_TOKENS = 96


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
    if branch.base is None or kept_sites(branch.trace.keep) & CACHE or len(branch) > PACK_TOKENS // 2:
        return False
    # A layer whose attention is edited is attended again for the branch alone, which pays if it is the only one.
    return len({edit.layer for edit in branch.trace.edits if SITES[edit.site].part is Part.ATTENTION_WEIGHTS}) <= 1


def _packs(branches: Sequence[Branch], device: torch.device) -> Iterator[_Pack]:
    families = defaultdict(list)
    for branch in branches:
        families[branch.base].append(branch)
    for family in families.values():
        for group in within_budget(family, PACK_TOKENS):
            yield _Pack(group, device)


class PackedPass:
    """A packed pass fills the traces of `branches`, which must be of one regime, ordered by layer, and each after
    its base.
    """

    def __init__(self, adapter: Adapter, branches: Sequence[Branch]) -> None:
        self.adapter, self.branches = adapter, branches
        self.edits: dict[tuple[str, int], list[tuple[Branch, Edit]]] = defaultdict(list)
        self.keeping: dict[str | tuple[str, int], list[Branch]] = defaultdict(list)
        self.joining: dict[int, list[Branch]] = defaultdict(list)
        offset = 0
        for branch in branches:
            branch.offset, offset = offset, offset + len(branch)
            self.joining[branch.layer].append(branch)
            for edit in branch.edits:
                self.edits[edit.site, edit.layer].append((branch, edit))
            for place in branch.trace.keep:
                self.keeping[place].append(branch)
        self.unapplied = {place: edits[0][1] for place, edits in self.edits.items()}
        stops = [branch.trace.stop for branch in branches]
        self.layers = range(branches[0].layer, max(adapter.n_layers if stop is None else stop for stop in stops))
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
            attached(adapter.model, self._hooks()),
        ):
            for layer in self.layers:
                residual = self._stream_at(layer, residual, blocks.embedded)
                with self._sparing(layer, ends):
                    residual = blocks.run(layer, residual)
        residual = self._stream_at(self.layers.stop, residual, blocks.embedded)
        for edit in self.unapplied.values():
            raise edit.never_applied()
        for branch, final in zip(self.branches, residual[ends.to(residual.device)], strict=True):
            branch.trace.final = final

    def _wants(self, site: str, layer: int) -> bool:
        """Say whether any branch edits or keeps a site."""
        return bool(self.edits[site, layer] or self.keeping[site] or self.keeping[site, layer])

    def _hooks(self) -> list[Hook]:
        """Make hooks for the wanted sites that lie within the model's own blocks."""

        def visit(site: str, layer: int, activation: Tensor) -> Tensor:
            return self.visit(site, layer, activation[0])[None]

        hooks = []
        for site, described in SITES.items():
            if described.is_within_block and site not in self._attention_inputs:
                for layer in filter(partial(self._wants, site), self.layers):
                    hooks += changing(self.adapter, site, layer, partial(visit, site, layer))
        return hooks

    @property
    def _attention_inputs(self) -> tuple[str, ...]:
        """These sites are what `mix` is given, in threes."""
        rotated = ("query", "key", "value")
        return ("q", "k", "v", *rotated) if self.adapter.has_latent_attention else rotated

    def _sparing(self, layer: int, ends: Tensor) -> AbstractContextManager[object]:
        """Run the last block's MLP on each run's last token alone, since nothing else is read unless more is kept or
        edited.
        """
        if layer < self.adapter.n_layers - 1 or self._wants("residual", layer + 1):
            return nullcontext()
        if any(self._wants(site, layer) for site in ("resid_mid", "router", "experts", "mlp_out")):
            return nullcontext()
        return self.adapter.mlp_only_at(layer, ends[: len(ends) - len(self.joining[layer + 1])])

    def _stream_at(self, layer: int, residual: Tensor | None, embedded: Tensor) -> Tensor:
        """Return the residual stream that enters a layer, edited, with the rows of the branches that join there."""
        if joining := self._entering(layer, embedded):
            here = [] if residual is None else [residual.to(joining[0].device)]
            residual = torch.cat(here + joining)
        assert residual is not None
        return self.visit("residual", layer, residual)

    def _entering(self, layer: int, embedded: Tensor) -> list[Tensor]:
        branches = self.joining[layer]
        if layer == 0 and branches:
            return [embedded[: branches[-1].row.stop]]
        return [b.base["residual", layer][b.start : len(b.trace)] for b in branches if b.base is not None]

    def visit(self, site: str, layer: int, activation: Tensor) -> Tensor:
        """Apply the edits at one site, in place, and then record it."""
        self.unapplied.pop((site, layer), None)
        for branch, edit in self.edits[site, layer]:
            activation[branch.row] = edit.apply(activation[branch.row], branch.start)
        for branch in self.keeping[site] + self.keeping[site, layer]:
            if branch.layer <= layer:
                branch.record(site, layer, activation)
        return activation

    def mix(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        """Return the heads' outputs for the whole row, in which each branch sees only its own past."""
        for site, activation in zip(self._attention_inputs, cycle((query, key, value))):
            self.visit(site, layer, activation)
        for branch in self.recording:
            branch.trace.rules[layer] = rule
        z = query.new_empty(*query.shape[:2], value.shape[-1])
        for pack in self.packs:
            pack.attend(layer, query, key, value, rule, z)
        edited = self._with_attention_edited(layer)
        for branch in self.alone:
            if branch.layer <= layer and branch not in edited:
                z[branch.row] = attend(query[branch.row], *self._seen(branch, layer, key, value), None, rule)
        for branch, edits in edited.items():
            z[branch.row] = attend_edited(query[branch.row], *self._seen(branch, layer, key, value), rule, edits)
        return z

    def _with_attention_edited(self, layer: int) -> dict[Branch, list[Edit]]:
        """Take up the edits of a layer's scores and pattern, by their branch."""
        edited = defaultdict(list)
        for site in ("scores", "pattern"):
            self.unapplied.pop((site, layer), None)
            for branch, edit in self.edits[site, layer]:
                edited[branch].append(edit)
        return edited

    @staticmethod
    def _seen(branch: Branch, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return a branch's keys and values from position 0."""

        def whole(site: str, row: Tensor) -> Tensor:
            if branch.trace.keeps(site, layer):
                return branch.trace.held(site, layer)
            if branch.base is None:
                return row[branch.row]
            return torch.cat([branch.base.held(site, layer)[: branch.start], row[branch.row]])

        return whole("key", key), whole("value", value)
