"""The clean runs that a study's analyses share: in memory, and then on disk."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import torch

from cellmech.engine.trace import Trace

# Bytes in memory: with nowhere else to keep runs, and beside a file.
IN_MEMORY, BESIDE_DISK = 5 << 28, 1 << 28
MOST_ON_DISK = 16 << 30
SHARE_OF_FREE_DISK = 0.25


class CleanRuns:
    """Past `memory` bytes, the runs of `prompts` go to a nameless file in `folder`, which goes with the process,
    however that ends. On a CPU, reading one back is several times faster than making it.

    First come, first kept: analyses pass over the examples in the same order, so under least-recently-used
    every run would be dropped just before its next use.
    """

    def __init__(
        self, memory: int = IN_MEMORY, folder: Path | None = None, prompts: Iterable[tuple[int, ...]] = ()
    ) -> None:
        self.memory = self._memory_left = memory
        self._folder, self._wanted = folder, set(prompts)
        self._held: dict[tuple[int, ...], Trace] = {}
        self._file: IO[bytes] | None = None
        self._outlines: dict[tuple[int, ...], tuple[int, Trace]] = {}
        self._used = self.disk = 0
        if folder:
            existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
            self.disk = min(MOST_ON_DISK, int(SHARE_OF_FREE_DISK * shutil.disk_usage(existing).free))

    def free_memory(self) -> bool:
        """Drop those in memory, and keep no more there. Says whether there were any."""
        held, self._held, self._memory_left = bool(self._held), {}, 0
        return held

    def add(self, trace: Trace) -> None:
        if trace.nbytes <= self._memory_left:
            self._memory_left -= trace.nbytes
            self._held[trace.tokens] = trace
            return
        if trace.tokens not in self._wanted or self._used + trace.nbytes > self.disk:
            return
        try:
            self._file = self._file or TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.seek(self._used)
            self._file.writelines(buffer.view(torch.uint8).numpy().data for buffer in trace.buffers.values())
            self._file.flush()
        except OSError:
            # The runs can be made again, and the records need the space more.
            self._wanted, self._outlines = set(), {}
            with suppress(OSError):
                if self._file:
                    self._file.close()
            return
        shapes = {place: buffer.to("meta") for place, buffer in trace.buffers.items()}
        self._outlines[trace.tokens] = self._used, replace(trace, buffers=shapes)
        self._used += trace.nbytes

    def get(self, tokens: tuple[int, ...]) -> Trace | None:
        if self._file is None or tokens not in self._outlines:
            return self._held.get(tokens)
        offset, outline = self._outlines[tokens]
        buffers = {place: torch.empty_like(shape, device="cpu") for place, shape in outline.buffers.items()}
        self._file.seek(offset)
        for buffer in buffers.values():
            self._file.readinto(buffer.view(torch.uint8).numpy().data)  # type: ignore[attr-defined]
        return replace(outline, buffers=buffers)
