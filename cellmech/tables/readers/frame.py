"""A pandas DataFrame."""

import pandas as pd

from cellmech.errors import InputError
from cellmech.tables.readers.limits import check_cells, check_characters
from cellmech.tables.table import Table, join_path


def read(frame: pd.DataFrame) -> Table:
    if frame.empty:
        raise InputError("The DataFrame is empty. Pass one that has rows and columns.")
    check_cells((len(frame) + 1) * (frame.shape[1] + _is_meaningful(frame.index)))
    paths = _labels(frame.columns)
    columns = [_texts(column) for _, column in frame.items()]
    if _is_meaningful(frame.index):
        names = [str(name) for name in frame.index.names if name is not None]
        paths.insert(0, [join_path(names)] if names else [])
        columns.insert(0, [join_path(label) for label in _labels(frame.index)])
    check_characters(sum(len(text) for column in columns for text in column))
    return Table(
        header=[join_path(path) for path in paths],
        rows=list(zip(*columns, strict=True)),
        header_paths=paths if any(len(path) > 1 for path in paths) else (),
    )


def _is_meaningful(index: pd.Index) -> bool:
    """Says whether an index names its rows.

    Unnamed integers are only row numbers, even after sorting or filtering has shuffled them.
    """
    return index.name is not None or not pd.api.types.is_integer_dtype(index.dtype)


def _labels(index: pd.Index) -> list[list[str]]:
    levels = [_texts(pd.Series(index.get_level_values(level))) for level in range(index.nlevels)]
    return [[text for text in label if text] for label in zip(*levels, strict=True)]


def _texts(column: pd.Series) -> list[str]:
    # By column, because a row of mixed types would turn its integers into floats.
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        column = column.astype(str).where(column.notna())  # Leaves out the time when it is always midnight.
    return ["" if missing else str(value) for value, missing in zip(column.array, column.isna(), strict=True)]
