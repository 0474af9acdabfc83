"""Joining labelled arrays along a new dimension."""

import xarray as xr


def join_along(dim: str, arrays: dict[str, xr.DataArray]) -> xr.DataArray:
    """Join arrays of the same examples along a new, labelled dimension."""
    return xr.concat(list(arrays.values()), dim).assign_coords({dim: list(arrays)})


def join_tasks(arrays: dict[str, xr.DataArray]) -> xr.DataArray:
    """Join arrays of different examples along a `task` dimension, missing where a task lacks an example."""
    tables: dict[str, str] = {}
    for values in arrays.values():
        tables.update(zip(values["example"].to_numpy(), values["table"].to_numpy(), strict=True))
    aligned = {task: values.drop_vars("table").reindex(example=list(tables)) for task, values in arrays.items()}
    return join_along("task", aligned).assign_coords(table=("example", list(tables.values())))
