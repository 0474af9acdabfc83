"""One call of an analysis: its settings, its passes over the examples, and its result."""

import copy
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import metadata
from typing import Any

import torch
import xarray as xr
from tqdm.auto import tqdm

from cellmech.analyses.batching import Measured, Prepared, as_record, batches, measure_in_parts
from cellmech.analyses.workspace import Pending, workspace_for
from cellmech.arguments import native
from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.models import describe
from cellmech.errors import CellmechWarning, Excluded, InputError
from cellmech.hashing import digest
from cellmech.results import statistics
from cellmech.results.records import Record, Records
from cellmech.results.result import Ranking, Result
from cellmech.results.storage import format_version
from cellmech.tables.formats import Format
from cellmech.tasks.counterfactuals import nothing_left
from cellmech.tasks.listing import as_sequence, told_apart
from cellmech.tasks.provenance import describe_examples
from cellmech.tasks.splits import Item, ItemT

__all__ = ["Analysis", "Measured"]

_PACKAGES = ("cellmech", "torch", "transformer-lens", "transformers")
version = cache(metadata.version)


def _for_json(value: Any) -> Any:
    if isinstance(value, Format):
        return value.name
    return native(value) if hasattr(value, "tolist") else list(value)


class Analysis:
    """An analysis passes over its items in two steps. `prepare(item)` tokenises, gives something whose length is
    its tokens, and may raise `Excluded`. `measure(batch)` runs the model on a list of those.

    `settings` must hold all that changes a record, upstream choices included, since stored records are keyed by
    them. They are frozen: `with_settings` makes an analysis that has more, and `describe_result` takes what changes
    no record. A program that writes to them all the same is obeyed, since ignoring the write could hand it the
    records of other settings. It is warned if records have been made by then.
    """

    def __init__(self, model: Model, kind: str, memory: int | None = None, **settings: Any) -> None:
        workspace = workspace_for(model, memory)
        self.runner, self._store, self._shard = workspace.runner, workspace.store, workspace.shard
        self.adapter, self.encoder = self.runner.adapter, self.runner.encoder
        self.kind, self.split_rule = kind, workspace.split_rule
        self.settings: Mapping[str, Any] = settings
        self._described: dict[str, Any] = {}
        self._settings_in_use: dict[str, str] | None = None
        self.model = describe(model)
        self.excluded: dict[str, str] = {}
        self.notes: dict[str, Any] = {}
        self._examples: dict[int, Item] = {}
        self.layers = range(self.adapter.n_layers)
        self.head_axes = {"layer": self.layers, "head": range(self.adapter.n_heads)}

    def with_settings(self, **settings: Any) -> "Analysis":
        """Make an analysis with further settings, such as those that had to be checked against the model first.
        This one keeps its own settings, and the two share their runner, exclusions, examples, notes and description.
        """
        if described := sorted(settings.keys() & self._described.keys()):
            raise InputError(f"The result is described by {', '.join(described)}; leave that out of describe_result.")
        extended = copy.copy(self)
        extended.settings = {**self.settings, **settings}
        extended._settings_in_use = None
        return extended

    def describe_result(self, **settings: Any) -> None:
        """List among the result's settings some that change no record, such as how the records are averaged.
        They are part of no key, whenever they are given.
        """
        if keyed := sorted(settings.keys() & self.settings.keys()):
            raise InputError(f"Records are keyed by {', '.join(keyed)}; use with_settings for another value.")
        self._described |= settings

    def note_examples(self, items: Sequence[Item]) -> None:
        """Record in the provenance that the result rests on these examples. `map` and `fit` do so for theirs."""
        self._examples |= {id(item): item for item in items}

    def _hold_settings(self) -> None:
        """Remember the settings as they are, and warn if they have been written to since the last pass."""
        before, now = self._settings_in_use, {name: repr(value) for name, value in self.settings.items()}
        self._settings_in_use = now
        if before is None or before == now:
            return
        changed = sorted(name for name in before | now if before.get(name) != now.get(name))
        warnings.warn(
            f"The {self.kind} analysis set {', '.join(changed)} after it made records, so they are not keyed by "
            "that. Use with_settings for what changes a record, and describe_result for what does not.",
            CellmechWarning,
            stacklevel=4,
        )

    def _depends(self, key: Any) -> str:
        """Digest what a record depends on. That includes the version, since scoring and wording may change."""
        return digest(version("cellmech"), format_version(self.kind), self.settings if key is None else key)

    def _progress(self, name: str, total: int) -> tqdm:
        """Make a progress bar. It shows only on a terminal, and not in an unsharded study, which has its own."""
        hidden = None
        if self._store is not None and self._shard.total == 1:
            hidden = True
        return tqdm(total=total, desc=name, unit="example", leave=False, disable=hidden)

    @torch.no_grad()
    def map(
        self,
        items: Sequence[ItemT],
        prepare: Callable[[ItemT], Prepared],
        measure: Callable[[list[Prepared]], Sequence[Measured]],
        traces: float = 1,
        name: str | None = None,
        key: Any = None,
    ) -> Records:
        """Make a record for each item, or reuse a stored one. Analyses that give the same `name` and `key` share
        their records; `key` is the settings unless given. One item holds `traces` full traces at a time.
        """
        self._hold_settings()
        items = told_apart(items)
        self.note_examples(items)
        name, store = name or self.kind, self._store
        depends = self._depends(key)
        keys: dict[str, str] = {}
        if store:
            keys = {item.id: digest(depends, item, getattr(item, "prompt", None)) for item in items}
        found: dict[str, Record] = {}

        def missing(wanted: Sequence[ItemT]) -> list[ItemT]:
            for item in wanted:
                if store and item.id not in found and (record := store.get(name, keys[item.id])) is not None:
                    found[item.id] = record
            return [item for item in wanted if item.id not in found]

        def keep(item: ItemT, record: Record) -> None:
            found[item.id] = record
            if store:
                store.put(name, keys[item.id], record)

        def exclude(item: ItemT, reason: Excluded) -> None:
            keep(item, as_record(reason))

        own = missing(self._shard.of(items))
        with self._progress(name, len(own)) as bar, self.adapter.evaluating():
            for batch, prepared in batches(self.runner.budget, own, prepare, traces, exclude, bar.update):
                for item, record in zip(batch, measure_in_parts(self.runner, measure, prepared), strict=True):
                    keep(item, record)
        if missing(items):
            raise Pending
        return self._gather(items, found)

    def _gather(self, items: Sequence[ItemT], found: Mapping[str, Record]) -> Records:
        """Put the items' records in their order, and note why any item was left out."""
        records = Records()
        self.excluded |= getattr(items, "excluded", {})
        for item in items:
            if "excluded" in (row := found[item.id]):
                self.excluded[item.id] = str(row["excluded"])
            else:
                records.ids.append(item.id)
                records.tables.append(item.table_id)
                records.rows.append(row)
        if not records.rows:
            raise nothing_left("example", self.excluded)
        return records

    @torch.no_grad()
    def fit(
        self,
        items: Sequence[ItemT],
        prepare: Callable[[ItemT], Prepared],
        update: Callable[[list[Prepared]], object],
        finish: Callable[[], Mapping[str, Any]],
        name: str | None = None,
        key: Any = None,
    ) -> Record:
        """Fold the items into running sums with `update`, and keep only what `finish` makes of them."""
        self._hold_settings()
        items = as_sequence(items)
        self.note_examples(items)
        name, store = f"{name or self.kind}-fit", self._store
        stored = digest(self._depends(key), items) if store else ""
        if store is None or (fitted := store.get(name, stored)) is None:
            if store and not self._shard.fits(stored):
                raise Pending
            left_out: dict[str, str] = {}

            def exclude(item: ItemT, reason: Excluded) -> None:
                left_out[item.id] = str(reason)

            with self._progress(name, len(items)) as bar, self.adapter.evaluating():
                for _, prepared in batches(self.runner.budget, items, prepare, 1, exclude, bar.update):
                    update(prepared)
            if len(left_out) == len(items):
                raise nothing_left("example to fit on", self.excluded | left_out)
            fitted = as_record({**finish(), "left_out": json.dumps(left_out)})
            if store:
                store.put(name, stored, fitted)
        self.excluded |= json.loads(str(fitted.pop("left_out")))
        return fitted

    def _provenance(self, notes: dict[str, Any]) -> dict[str, Any]:
        self._hold_settings()
        settings = {**self.settings, **self._described}
        provenance = {
            "model": self.model,
            "settings": settings,
            "seed": settings.get("seed", statistics.SEED),
            **describe_examples(self._examples.values(), settings.values()),
            "excluded": self.excluded,
            "engine": "packed" if self.runner.packed else "plain",
            "versions": {package: version(package) for package in _PACKAGES},
            "format_version": format_version(self.kind),
            **self.notes | notes,
        }
        # Through JSON, so that a result reads the same before and after it is saved.
        return json.loads(json.dumps(provenance, default=_for_json))

    def result(self, variables: Mapping[str, xr.DataArray], **notes: Any) -> Result:
        return Result(self.kind, xr.Dataset(variables), self._provenance(notes))

    def ranking(self, variables: Mapping[str, xr.DataArray], by: str, **notes: Any) -> Ranking:
        return Ranking(self.kind, xr.Dataset(variables), self._provenance({"ranked_by": by, **notes}))
