"""The ways to write a sheet that an audit tries: the formats, and four that bring a header nearer to its cells."""

from cellmech.errors import check_choice
from cellmech.tables.formats import FORMATS, Format, escape_json, escape_pipes
from cellmech.tables.marker import Marker
from cellmech.tables.table import Table

ROWS_UNDER_A_HEADER = 5


def _key_first(table: Table) -> tuple[int, ...]:
    return table.key, *table.value_columns


def _records(table: Table, out: Marker) -> None:
    for row in range(len(table.rows)):
        for place, column in enumerate(_key_first(table)):
            out.text(" | " if place else "")
            out.header(column)
            out.text(": ")
            out.cell(row, column)
        out.text("\n")


def _json_records(table: Table, out: Marker) -> None:
    for row in range(len(table.rows)):
        for place, column in enumerate(_key_first(table)):
            out.text('", "' if place else '{"')
            out.header(column)
            out.text('": "')
            out.cell(row, column)
        out.text('"}\n')


def _repeated_header(table: Table, out: Marker) -> None:
    columns = range(len(table.header))
    for row in range(len(table.rows)):
        if row % ROWS_UNDER_A_HEADER == 0:
            out.text("\n" if row else "")
            for column in columns:
                out.text(" | " if column else "| ")
                out.header(column)
            out.text(" |\n|" + " --- |" * len(columns) + "\n")
        for column in columns:
            out.text(" | " if column else "| ")
            out.cell(row, column)
        out.text(" |\n")


def _cell_lines(table: Table, out: Marker) -> None:
    for row in range(len(table.rows)):
        for column in table.value_columns:
            out.header(column)
            out.text(" for ")
            out.header(table.key)
            out.text(" ")
            out.cell(row, table.key)
            out.text(": ")
            out.cell(row, column)
            out.text("\n")


_MORE = (
    Format("records", _records, escape_pipes),
    Format("json-records", _json_records, escape_json),
    Format("repeated-header", _repeated_header, escape_pipes),
    Format("cell-lines", _cell_lines, escape_pipes),
)
LAYOUTS: dict[str, str | Format] = {name: name for name in FORMATS} | {layout.name: layout for layout in _MORE}


def find_layout(layout: str | Format) -> str | Format:
    """Turns a layout's name into what `render` and `Lookup` take. A format of the user's own is returned as it is."""
    if isinstance(layout, Format):
        return layout
    check_choice("The layout", layout, LAYOUTS)
    return LAYOUTS[layout]
