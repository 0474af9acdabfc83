"""The command that writes results as figures and numbers for a paper."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cellmech.errors import InputError
from cellmech.files import as_path


def export(
    source: Annotated[Path, Argument(help="A result's .nc file, or a study's folder.")],
    out: Annotated[
        Path | None,
        Option(help="A folder for everything, or one file such as figure.pdf. By default, figures/ by the source."),
    ] = None,
    format: Annotated[
        list[str] | None, Option(help="pdf, svg, png, html or csv; repeat it for several. By default, pdf and csv.")
    ] = None,
    width: Annotated[str, Option(help="column (3.3 inches), page (6.9), screen, or a number of inches.")] = "column",
    figure: Annotated[str | None, Option(help="The figure for one file, if not the main one.")] = None,
    measure: Annotated[str | None, Option(help="The measure for one CSV file, if not the headline one.")] = None,
) -> None:
    """Write figures as PDF, SVG, PNG or HTML, and their numbers as CSV. Needs no model."""
    from cellmech.figures.export import FORMATS, export_all, format_of
    from cellmech.results.result import load_result
    from cellmech.results.saved_run import load_run

    source, size = as_path(source), _width(width)
    formats = [name.strip().lower() for names in format or () for name in names.split(",")]
    out = as_path(out or (source if source.is_dir() else source.parent) / "figures")
    # A study's folder may be named after a model, with a dot in it.
    is_one_file = not out.is_dir() and (out.suffix[1:].lower() in FORMATS or (out.suffix and not source.is_dir()))
    if is_one_file:
        if source.is_dir():
            raise InputError(f"A study has many figures. Give --out a folder, or export one of {source / 'results'}.")
        if set(formats) - {format_of(out)}:
            raise InputError(f"--format does not agree with the ending of {out}. Leave it out, or give --out a folder.")
        load_result(source).export(out, figure=figure, measure=measure, width=size)
        print(out)
        return
    if figure or measure:
        raise InputError("--figure and --measure choose what one file holds. Give --out a file, such as figure.pdf.")
    results = dict(load_run(source).finished()) if source.is_dir() else {source.stem: load_result(source)}
    if not results:
        raise InputError(f"{source} has no finished analysis. Run cellmech study again to finish some.")
    if len(results) > 1 and sys.stderr.isatty():
        print(f"Exporting {len(results)} results. Each picture takes about a second.", file=sys.stderr)
    title = "figures" if source.is_dir() else source.stem
    print(*export_all(results, out, formats or ("pdf", "csv"), size, title), sep="\n")


def _width(text: str) -> str | float:
    with suppress(ValueError):
        return float(text)
    return text
