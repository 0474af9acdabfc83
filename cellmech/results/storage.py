"""A result on disk: NetCDF 4, with the kind, format version and provenance as attributes."""

import json
from pathlib import Path
from typing import Any

import xarray as xr

from cellmech.errors import InputError
from cellmech.files import replacing

# A kind is at version 1 until a change to its variables gives it an entry here, with a migration.
FORMAT_VERSIONS: dict[str, int] = {}


def format_version(kind: str) -> int:
    return FORMAT_VERSIONS.get(kind, 1)


def write(path: str | Path, kind: str, data: xr.Dataset, provenance: dict[str, Any]) -> None:
    """Store a result in one file, with its large arrays compressed."""
    stored = data.assign_attrs(
        cellmech_kind=kind,
        cellmech_format_version=format_version(kind),
        cellmech_provenance=json.dumps(provenance),
        # HDF5 lists variables alphabetically, and the first measure is the headline one.
        cellmech_order=json.dumps(list(data.data_vars)),
    )
    arrays = [name for name, values in data.items() if values.dtype.kind == "f" and values.size > 1000]
    content = stored.to_netcdf(engine="h5netcdf", encoding={name: {"zlib": True} for name in arrays})
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read(path: str | Path) -> tuple[str, xr.Dataset, dict[str, Any]]:
    """Read the kind, data and provenance of a stored result, and refuse a file that is damaged or too new."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        data = xr.load_dataset(path, engine="h5netcdf")
        kind, version, provenance, order = (
            data.attrs.pop(f"cellmech_{name}") for name in ("kind", "format_version", "provenance", "order")
        )
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is not a whole cellmech result; give a .nc file that it saved.") from error
    if version > format_version(kind):
        raise InputError(f"{path} has format version {version}, from a newer cellmech; upgrade to read it.")
    return kind, data[json.loads(order)].assign_coords(data.coords), json.loads(provenance)
