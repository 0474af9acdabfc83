"""Clean runs that are too many for memory. On a CPU, reading one back is several times faster than making it."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import torch

from cellmech.engine.trace import Trace

MOST_BYTES = 16 << 30
SHARE_OF_FREE_DISK = 0.25


class Spill:
    """Keeps the runs of `prompts` in a nameless file in `folder`, which goes with the process, however that ends."""

    def __init__(self, folder: Path, prompts: Iterable[tuple[int, ...]]) -> None:
        self._folder, self._wanted = folder, set(prompts)
        self._file: IO[bytes] | None = None
        self._outlines: dict[tuple[int, ...], tuple[int, Trace]] = {}
        self._used = 0
        existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
        self.room = min(MOST_BYTES, int(SHARE_OF_FREE_DISK * shutil.disk_usage(existing).free))

    def add(self, trace: Trace) -> None:
        if trace.tokens not in self._wanted or self._used + trace.nbytes > self.room:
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
            return None
        offset, outline = self._outlines[tokens]
        buffers = {place: torch.empty_like(shape, device="cpu") for place, shape in outline.buffers.items()}
        self._file.seek(offset)
        for buffer in buffers.values():
            self._file.readinto(buffer.view(torch.uint8).numpy().data)  # type: ignore[attr-defined]
        return replace(outline, buffers=buffers)
