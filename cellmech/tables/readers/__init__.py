"""Read a table from a file or a DataFrame. Each format's library is imported on first use."""

from cellmech.tables.readers.read import read_table

__all__ = ["read_table"]
