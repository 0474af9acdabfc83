"""The command that audits a whole sheet of the user's. It alone can be a gate, so its mistakes have status 2."""

import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from math import isnan
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, TyperException

from cellmech.cli import options
from cellmech.errors import CellmechError, InputError, check_choice


@contextmanager
def _failing_with_status_2() -> Iterator[None]:
    """Status 1 is the gate's verdict alone, though Python would give it to a crash too."""
    try:
        yield
    except CellmechError as error:
        raise TyperException(" ".join(str(error).splitlines())) from error
    except Exception as error:
        traceback.print_exc()
        raise Exit(2) from error


def audit(
    file: Annotated[Path, Argument(help="CSV, TSV, xlsx, Markdown, HTML, JSON or JSON Lines.")],
    table_format: options.Layout = "markdown",
    layouts: Annotated[
        list[str] | None, Option(help="The layouts to try beside yours, with commas. By default all.")
    ] = None,
    template: options.Template = None,
    chat: options.Chat = False,
    min_accuracy: Annotated[
        float | None, Option(help="Exit with status 1 if a smaller share of answers is exact in your layout.")
    ] = None,
    cells: Annotated[int, Option(help="A sheet with more cells than this is sampled.")] = 500,
    seed: Annotated[int, Option(help="Decides the sample, and the rows that choose a layout.")] = 0,
    format: Annotated[str, Option(help="What to print: table or json.")] = "table",
    out: Annotated[Path, Option(help="The page to write.")] = Path("audit.html"),
    sheet: options.Sheet = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    key: options.Key = None,
    model: options.Model = options.DEFAULT_MODEL,
    backend: options.Backend = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    trust_remote_code: options.Trust = False,
    revision: options.Revision = None,
) -> None:
    """Ask for every cell of your own sheet: show which are misread, and which layout is read better."""
    from cellmech.auditing import request
    from cellmech.cli.page_file import check_page

    with _failing_with_status_2():
        check_choice("--format", format, ("table", "json"))
        if min_accuracy is not None and not 0 <= min_accuracy <= 1:
            raise InputError(f"--min-accuracy is {min_accuracy:g}. Give a share from 0 to 1, such as 0.95.")
        reading = {"sheet": sheet, "delimiter": delimiter, "encoding": encoding, "header_row": header_row, "key": key}
        asked = request(file, table_format, options.words(layouts) or None, template, chat, cells, seed, **reading)
        check_page(out, file, template)
        print(f"Loading {model}, to ask for {len(asked.plan.cells):,} cells in each layout.", file=sys.stderr)

        from cellmech.engine.backends.loading import load_model
        from cellmech.figures.own_table.audit_summary import audit_json

        loaded = load_model(model, backend, device, dtype, trust_remote_code=trust_remote_code, revision=revision)
        loading = {"model": model, "backend": backend, "device": device, "trust_remote_code": trust_remote_code}
        found = asked.run(loaded, loading)
        # A layout that could not be asked has no accuracy, and passes no gate.
        passed = None if min_accuracy is None else found.accuracy >= min_accuracy
        gate = {"min_accuracy": min_accuracy, "passed": passed}
        print(json.dumps(audit_json(found.result) | gate, indent=1) if format == "json" else found)
        found.save(out)
    print(f"Wrote {out}", file=sys.stderr)
    if passed is False:
        measured = "it was not asked about" if isnan(found.accuracy) else f"its accuracy is {found.accuracy:g}"
        print(f"The {table_format} layout does not reach --min-accuracy {min_accuracy:g}: {measured}.", file=sys.stderr)
        raise Exit(1)
