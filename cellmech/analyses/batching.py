"""Cutting a pass over the examples into batches that fit in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import torch

from cellmech.engine.budget import Budget, OutOfMemoryError
from cellmech.engine.runner import Runner
from cellmech.errors import Excluded
from cellmech.results.records import Record
from cellmech.tasks.splits import ItemT

Prepared = TypeVar("Prepared", bound=Sized)
Measured = Mapping[str, Any] | Excluded

# Bounds the work lost to a crash, and keeps the progress bar moving.
LARGEST_BATCH = 32


def as_record(measured: Measured) -> Record:
    """Turn what was measured, or the reason that nothing was, into arrays on the CPU."""
    if isinstance(measured, Excluded):
        return {"excluded": np.asarray(str(measured))}
    return {name: _as_array(value) for name, value in measured.items()}


def _as_array(value: Any) -> np.ndarray:
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def batches(
    budget: Budget,
    items: Sequence[ItemT],
    prepare: Callable[[ItemT], Prepared],
    traces: float,
    exclude: Callable[[ItemT, Excluded], object],
    advance: Callable[[int], object],
) -> Iterator[tuple[list[ItemT], list[Prepared]]]:
    """Prepare the items, and yield as many at a time as fit when each holds `traces` full traces.

    `advance` is told how many more items are done with.
    """
    batch: list[ItemT] = []
    prepared: list[Prepared] = []
    for index, item in enumerate(items):
        try:
            prepared.append(prepare(item))
            batch.append(item)
        except Excluded as reason:
            exclude(item, reason)
            advance(1)
        if batch and (index == len(items) - 1 or _is_full(budget, prepared, traces)):
            yield batch, prepared
            advance(len(batch))
            batch, prepared = [], []


def _is_full(budget: Budget, prepared: Sequence[Sized], traces: float) -> bool:
    """Say whether a batch lacks room for one more item as long as its longest."""
    lengths = [len(one) for one in prepared]
    most_tokens = budget.batch_bytes / (traces * budget.token_bytes)
    return len(lengths) == LARGEST_BATCH or sum(lengths) + max(lengths) > most_tokens


def measure_in_parts(
    runner: Runner, measure: Callable[[list[Prepared]], Sequence[Measured]], batch: list[Prepared]
) -> list[Record]:
    """Measure a batch. Where a GPU runs out of memory, this batch and all later ones are halved."""
    records: list[Record] = []
    size = len(batch)
    while part := batch[len(records) : len(records) + size]:
        with suppress(torch.OutOfMemoryError):
            records += [as_record(measured) for _, measured in zip(part, measure(part), strict=True)]
            continue
        # Outside the handler, whose traceback would keep the failed batch's tensors alive.
        if not runner.free_memory() and len(part) == 1:
            raise OutOfMemoryError
        size = (len(part) + 1) // 2
    return records
