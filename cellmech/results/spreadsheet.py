"""Numbers as CSV for a spreadsheet, in which no text can run as a formula."""

import csv

import pandas as pd

from cellmech.tables.spreadsheet import defuse


def as_csv(frame: pd.DataFrame) -> str:
    """Writes a frame with all its text in quotes. The byte-order mark tells Excel that it is UTF-8."""
    texts = frame.select_dtypes(exclude=["number", "bool"])
    guarded = frame.assign(**{name: column.map(_inert) for name, column in texts.items()}).rename(columns=_inert)
    return "\ufeff" + guarded.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _inert(value: object) -> object:
    return defuse(value) if isinstance(value, str) else value
