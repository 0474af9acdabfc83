"""Commands about tables, which need no model."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cellmech.cli import options
from cellmech.errors import check_choice
from cellmech.files import write_text


def table(
    file: Annotated[Path, Argument(help="CSV, TSV, xlsx, Markdown, HTML, JSON or JSON Lines.")],
    to: Annotated[str, Option(help=f"{options.LAYOUTS}.")] = "markdown",
    sheet: options.Sheet = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    key: options.Key = None,
) -> None:
    """Show how a file is read, exactly as a model would be given it."""
    from cellmech.tables.formats import render
    from cellmech.tables.layouts import LAYOUTS
    from cellmech.tables.readers import read_table

    check_choice("--to", to, LAYOUTS)
    found = read_table(file, sheet=sheet, delimiter=delimiter, encoding=encoding, header_row=header_row, key=key)
    sys.stdout.write(render(found, LAYOUTS[to]))


def generate(
    tables: Annotated[int, Option(help="How many tables.", min=1)] = 500,
    seed: options.Seed = 0,
    out: Annotated[Path | None, Option(help="The file to write. By default, stdout.")] = None,
    rows: options.Rows = "4-20",
    columns: options.Columns = "4-20",
    task: Annotated[str, Option(help="single, multi-row or multi-column.")] = "single",
    values: options.Values = "typed",
) -> None:
    """Write random tables and their questions as JSON Lines."""
    from cellmech.tasks import lookup

    chosen: dict[str, Any] = {"task": task, "values": values}
    chosen |= {"rows": options.bounds("--rows", rows), "columns": options.bounds("--columns", columns)}
    text = "".join(json.dumps(example.to_json()) + "\n" for example in lookup.generate(tables, seed=seed, **chosen))
    if out is None:
        sys.stdout.write(text)
    else:
        write_text(out, text)
