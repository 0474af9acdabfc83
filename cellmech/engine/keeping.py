"""The clean runs that a study's analyses share, in one store with two tiers: memory, and then disk."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import torch

from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.models import adapter_for
from cellmech.engine.trace import Trace

# Bytes in memory: with nowhere else to keep runs, and beside a file.
IN_MEMORY, BESIDE_DISK = 5 << 28, 1 << 28
MOST_ON_DISK = 16 << 30
SHARE_OF_FREE_DISK = 0.25

Ids = tuple[int, ...]


class CleanRuns:
    """This store keeps up to `memory` bytes of runs in memory, and past that, up to `disk` bytes of the runs of
    `prompts` in `folder`.

    The first to come are the ones kept. Analyses pass over the examples in the same order, so under
    least-recently-used every run would be dropped just before its next use.
    """

    def __init__(self, memory: int = IN_MEMORY, folder: Path | None = None, prompts: Iterable[Ids] = ()) -> None:
        self.memory = memory
        self.disk = _disk_allowance(folder) if folder else 0
        self._in_memory = _MemoryTier(memory)
        self._on_disk = _DiskTier(self.disk, folder, prompts)

    @classmethod
    def for_model(cls, model: Model, folder: Path, prompts: Iterable[Ids]) -> "CleanRuns":
        """Make a store with the tiers that suit the model's device.

        Only a CPU gets the disk, since there reading a run back is several times faster than making it.
        """
        if adapter_for(model).device.type == "cpu":
            return cls(BESIDE_DISK, folder, prompts)
        return cls()

    def add(self, trace: Trace) -> None:
        """Keep a run in the first tier that takes it, if any does."""
        if not self._in_memory.add(trace):
            self._on_disk.add(trace)

    def get(self, tokens: Ids) -> Trace | None:
        return self._in_memory.get(tokens) or self._on_disk.get(tokens)

    def free_memory(self) -> bool:
        """Drop the runs in memory, keep no more there, and say whether there were any."""
        had_any = bool(self._in_memory.traces)
        self._in_memory = _MemoryTier(0)
        return had_any


def _disk_allowance(folder: Path) -> int:
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    return min(MOST_ON_DISK, int(SHARE_OF_FREE_DISK * shutil.disk_usage(existing).free))


class _MemoryTier:
    def __init__(self, capacity: int) -> None:
        self._bytes_left = capacity
        self.traces: dict[Ids, Trace] = {}

    def add(self, trace: Trace) -> bool:
        """Keep a run if it fits, and say whether it did."""
        if trace.nbytes > self._bytes_left:
            return False
        self._bytes_left -= trace.nbytes
        self.traces[trace.tokens] = trace
        return True

    def get(self, tokens: Ids) -> Trace | None:
        return self.traces.get(tokens)


class _DiskTier:
    """This tier writes runs end to end in a nameless file, which goes with the process, however that ends."""

    def __init__(self, capacity: int, folder: Path | None, prompts: Iterable[Ids]) -> None:
        self._capacity, self._folder, self._wanted = capacity, folder, set(prompts)
        self._file: IO[bytes] | None = None
        self._used = 0
        # Each run's place in the file, and its trace with buffers that have a shape and no data.
        self._outlines: dict[Ids, tuple[int, Trace]] = {}

    def add(self, trace: Trace) -> None:
        if trace.tokens not in self._wanted or self._used + trace.nbytes > self._capacity:
            return
        try:
            self._file = self._file or TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.seek(self._used)
            self._file.writelines(_raw_bytes(buffer) for buffer in trace.buffers.values())
            self._file.flush()
        except OSError:
            self._give_up()
            return
        shapes = {place: buffer.to("meta") for place, buffer in trace.buffers.items()}
        self._outlines[trace.tokens] = self._used, replace(trace, buffers=shapes)
        self._used += trace.nbytes

    def _give_up(self) -> None:
        """Drop the file and write no more. The runs can be made again, and the records need the space more."""
        self._wanted, self._outlines = set(), {}
        with suppress(OSError):
            if self._file:
                self._file.close()

    def get(self, tokens: Ids) -> Trace | None:
        if self._file is None or tokens not in self._outlines:
            return None
        offset, outline = self._outlines[tokens]
        buffers = {place: torch.empty_like(shape, device="cpu") for place, shape in outline.buffers.items()}
        self._file.seek(offset)
        for buffer in buffers.values():
            self._file.readinto(_raw_bytes(buffer))  # type: ignore[attr-defined]
        return replace(outline, buffers=buffers)


def _raw_bytes(buffer: torch.Tensor) -> memoryview:
    return buffer.view(torch.uint8).numpy().data
