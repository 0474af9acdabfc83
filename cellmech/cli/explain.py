"""The command that explains one question about a table of the user's."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cellmech.cli import options


def explain(
    file: Annotated[Path, Argument(help="CSV, TSV, xlsx, Markdown, HTML, JSON or JSON Lines.")],
    row: Annotated[str | None, Option(help="The row's name in the key column.")] = None,
    column: Annotated[str | None, Option(help="The column's header.")] = None,
    question: Annotated[str | None, Option(help="Free text, in place of --row and --column.")] = None,
    out: Annotated[Path, Option(help="The page to write.")] = Path("explain.html"),
    compare_formats: Annotated[
        bool, Option("--compare-formats", help="Also ask with the table written in every other format.")
    ] = False,
    table_format: options.Layout = "markdown",
    template: options.Template = None,
    chat: Annotated[
        bool | None, Option("--chat/--no-chat", help="Use the chat template. By default, for --question only.")
    ] = None,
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
    """Explain one lookup in your own table: print a diagnosis, and write a page with the evidence."""
    from cellmech import explanation
    from cellmech.cli.page_file import check_page
    from cellmech.tables.readers import read_table

    table = read_table(file, sheet=sheet, delimiter=delimiter, encoding=encoding, header_row=header_row, key=key)
    explanation.what_is_asked(table, row, column, question, table_format, template)
    check_page(out, file, template)

    from cellmech.engine.backends.loading import load_model

    found = explanation.explain(
        load_model(model, backend, device, dtype, trust_remote_code=trust_remote_code, revision=revision),
        table,
        row=row,
        column=column,
        question=question,
        format=table_format,
        template=template,
        chat=chat,
        compare_formats=compare_formats,
    )
    print(found.diagnosis)
    found.save(out)
    print(f"Wrote {out}", file=sys.stderr)
