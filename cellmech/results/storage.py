"""A result on disk: NetCDF 4, with the kind, format version and provenance as attributes."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from cellmech.errors import InputError
from cellmech.files import as_path, check_writable, replacing
from cellmech.hashing import digest

# A kind is at version 1 until a change to its variables gives it an entry here, with a migration.
FORMAT_VERSIONS: dict[str, int] = {}
# A file with one of these endings would be taken for a picture, a page or a table.
_PICTURES = (".pdf", ".svg", ".png", ".jpg", ".jpeg", ".webp", ".eps")
_NOT_NETCDF = (*_PICTURES, ".html", ".htm", ".csv", ".tsv", ".json", ".xlsx")


def format_version(kind: str) -> int:
    return FORMAT_VERSIONS.get(kind, 1)


def check_destination(path: str | Path) -> None:
    """Refuse a place where a result cannot be stored, or a name that promises another kind of file."""
    if (suffix := Path(path).suffix.lower()) in _NOT_NETCDF:
        raise InputError(
            f"A result is saved as NetCDF, not as {suffix}; name a .nc file. For a figure or a CSV file, use "
            "result.export, or cellmech export on the saved result."
        )
    check_writable(path)


def _checksum(kind: str, data: xr.Dataset, provenance: str) -> str:
    """Digest a result's content in a form that survives storing, which may change an array's type."""
    arrays = {}
    for name, variable in data.variables.items():
        values = variable.to_numpy()
        if values.dtype.kind in "biuf":
            # NaN has many bit patterns.
            content = np.nan_to_num(values.astype(np.float64), nan=np.pi)
        else:
            content = [value if isinstance(value, str) else "" for value in values.ravel().tolist()]
        arrays[str(name)] = variable.dims, content
    return digest(kind, arrays, provenance)


def write(path: str | Path, kind: str, data: xr.Dataset, provenance: dict[str, Any]) -> None:
    """Store a result in one file, with its large arrays compressed."""
    check_destination(path)
    notes = json.dumps(provenance)
    stored = data.assign_attrs(
        cellmech_kind=kind,
        cellmech_format_version=format_version(kind),
        cellmech_provenance=notes,
        cellmech_checksum=_checksum(kind, data, notes),
        # HDF5 lists variables alphabetically, and the first measure is the headline one.
        cellmech_order=json.dumps(list(data.data_vars)),
    )
    arrays = [name for name, values in data.items() if values.dtype.kind == "f" and values.size > 1000]
    content = stored.to_netcdf(engine="h5netcdf", encoding={name: {"zlib": True} for name in arrays})
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read(path: str | Path) -> tuple[str, xr.Dataset, dict[str, Any]]:
    """Read the kind, data and provenance of a stored result, and refuse a file that is damaged or too new."""
    if not as_path(path).is_file():
        raise InputError(f"There is no file {path}.")
    damaged = InputError(f"{path} is not a whole cellmech result; give a .nc file that it saved.")
    try:
        # h5netcdf prints a traceback if it is the first to meet damaged attributes, even when the error is caught.
        with h5py.File(as_path(path)) as file:
            file.attrs.get("_nc3_strict")
        data = xr.load_dataset(as_path(path), engine="h5netcdf")
        kind, version, provenance, order = (
            data.attrs.pop(f"cellmech_{name}") for name in ("kind", "format_version", "provenance", "order")
        )
        ordered, notes = data[json.loads(order)].assign_coords(data.coords), json.loads(provenance)
    except Exception as error:
        # Damage can surface as nearly any error of HDF5 or xarray.
        raise damaged from error
    if version > format_version(kind):
        raise InputError(f"{path} has format version {version}, from a newer cellmech; upgrade to read it.")
    # The first release stored no checksum.
    if ordered.attrs.pop("cellmech_checksum", None) not in (None, _checksum(kind, ordered, provenance)):
        raise damaged
    return kind, ordered, notes
