"""What an analysis measured on each example, and a folder that keeps it between runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import xarray as xr

from cellmech.files import replacing
from cellmech.hashing import digest

Record = dict[str, np.ndarray]


@dataclass
class Records:
    """One record for each example that was used, in the order of the examples."""

    ids: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    rows: list[Record] = field(default_factory=list)
    excluded: dict[str, str] = field(default_factory=dict)

    def array(self, values: Any, **coords: Sequence[Any]) -> xr.DataArray:
        """Label values whose first axis is the examples. `coords` names the other axes, in order."""
        labels = {name: list(axis) for name, axis in coords.items()}
        examples = {"example": self.ids, "table": ("example", self.tables)}
        return xr.DataArray(np.asarray(values), dims=["example", *coords], coords=examples | labels)

    def stack(self, name: str, /, **coords: Sequence[Any]) -> xr.DataArray:
        """Gather the entry `name` of every record into one labelled array. `coords` names the entry's axes."""
        return self.array([row[name] for row in self.rows], **coords)


class RecordStore:
    """A folder with one file for each record, named by the digest of all that the record depends on.

    So records merge in any order, changed settings never meet old records, and a damaged record is made again.
    `written` counts the records that this process has stored.
    """

    def __init__(self, folder: Path, model: str = "") -> None:
        """Keep records in `folder`. `model` is a digest of the weights and their precision."""
        self.folder, self.model, self.written = folder, model, 0

    def _path(self, analysis: str, key: str) -> Path:
        return self.folder / analysis / f"{digest(self.model, key)}.npz"

    def get(self, analysis: str, key: str) -> Record | None:
        """Read a stored record, or return None if it is missing or damaged."""
        try:
            with self._path(analysis, key).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, BadZipFile):
            return None

    def put(self, analysis: str, key: str, record: Mapping[str, Any]) -> None:
        with replacing(self._path(analysis, key)) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **record)
        self.written += 1
