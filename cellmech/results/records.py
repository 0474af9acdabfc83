"""What an analysis measured on each example, and a folder that keeps it between runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import xarray as xr

from cellmech.files import replacing
from cellmech.hashing import digest

Record = dict[str, np.ndarray]
# The entry that says where a stored record belongs, and which other entries it has.
_SEAL = "cellmech_seal"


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


def _read_whole(path: Path) -> Record | None:
    """Read an archive of arrays, or return None unless every byte of them passes the archive's checksums."""
    try:
        with ZipFile(path) as archive:
            # NumPy stops reading at the end of an array, so a damaged shape would escape the checksum.
            if archive.testzip() is not None or not archive.namelist():
                return None
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception:
        # Damage can surface as nearly any error of zipfile, zlib or NumPy.
        return None


class RecordStore:
    """A folder with one file for each record, named by the digest of all that the record depends on.

    So records merge in any order, changed settings never meet old records, and a damaged record is made again.
    `written` counts the records that this process has stored. A record without a seal, as the first release wrote
    them, cannot be told from a stray file: it is used while `trusts_unsealed` is set, and counted in `unsealed`.
    """

    def __init__(self, folder: Path, model: str = "") -> None:
        """Keep records in `folder`. `model` is a digest of the weights and their precision."""
        self.folder, self.model, self.written = folder, model, 0
        self.trusts_unsealed, self.unsealed = True, 0

    def _path(self, analysis: str, key: str) -> Path:
        return self.folder / analysis / f"{digest(self.model, key)}.npz"

    def get(self, analysis: str, key: str) -> Record | None:
        """Read a stored record, or return None if it is missing or damaged."""
        record = _read_whole(self._path(analysis, key))
        if record is None:
            return None
        if (seal := record.pop(_SEAL, None)) is not None:
            return record if str(seal) == digest(key, sorted(record)) else None
        self.unsealed += 1
        return record if self.trusts_unsealed else None

    def put(self, analysis: str, key: str, record: Mapping[str, Any]) -> None:
        sealed = {_SEAL: digest(key, sorted(record)), **record}
        with replacing(self._path(analysis, key)) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **sealed)
        self.written += 1
