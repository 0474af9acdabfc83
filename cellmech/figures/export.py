"""Writing results as pictures, pages and CSV files."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import plotly.graph_objects as go

from cellmech.errors import InputError, check_choice
from cellmech.figures.pages import render_page
from cellmech.figures.pictures import FORMATS as PICTURES
from cellmech.figures.pictures import inches_of, pictures
from cellmech.figures.registry import view
from cellmech.files import as_path, check_writable, replacing, write_text
from cellmech.results.result import Result
from cellmech.results.spreadsheet import as_csv

FORMATS = (*PICTURES, "html", "csv")
# Past this, an array is a model's vectors or one prompt's attention, and no table for a paper.
_MOST_ROWS = 100_000


def format_of(path: str | Path) -> str:
    """Returns the format that a file's ending names."""
    format = Path(path).suffix[1:].lower()
    if format not in FORMATS:
        raise InputError(f"Cannot export to {path}. End its name in one of .{', .'.join(FORMATS)}.")
    return format


def export_result(
    result: Result, path: str | Path, figure: str | None, measure: str | None, width: str | float
) -> None:
    """Writes one file, as `Result.export` describes."""
    format = format_of(path)
    inches_of(width)
    if format == "csv" and figure is not None:
        raise InputError("A CSV file holds a measure, and no figure. Name the measure instead.")
    if format != "csv" and measure is not None:
        raise InputError("Only a CSV file holds a measure. Name the figure instead.")
    if format == "csv":
        write_text(path, as_csv(result.to_frame(measure)))
    elif format == "html":
        figures = [result.figure(figure)] if figure else result.figures().values()
        write_text(path, _page({result.kind: result}, {result.kind: figures}))
    else:
        _write_pictures({as_path(path): result.figure(figure)}, width)


def export_all(
    results: Mapping[str, Result], folder: Path, formats: Collection[str], width: str | float, title: str
) -> list[Path]:
    """Writes every figure and every measure of some named results, and returns the files.

    A result's main file takes its name, and each other adds its own. HTML is one page, called `title`.
    """
    for format in formats:
        check_choice("The format", format, FORMATS)
    inches_of(width)
    figures = {name: result.figures() if set(formats) != {"csv"} else {} for name, result in results.items()}
    drawn = {
        folder / f"{stem}.{format}": figures[name][part]
        for name in results
        for part, stem in _stems(name, figures[name]).items()
        for format in PICTURES
        if format in formats
    }
    if drawn:
        _write_pictures(drawn, width)
    written = list(drawn)
    if "html" in formats:
        written.append(folder / f"{_safe(title)}.html")
        write_text(written[-1], _page(results, {name: own.values() for name, own in figures.items()}))
    for name, result in results.items() if "csv" in formats else ():
        for measure, stem in _stems(name, _one_measure_of_each_shape(result)).items():
            written.append(folder / f"{stem}.csv")
            write_text(written[-1], as_csv(result.to_frame(measure)))
    return written


def _one_measure_of_each_shape(result: Result) -> list[str]:
    """Names the variables whose frames hold all the others, the headline one first.

    Some figures draw numbers that have no interval, so those count too. Those of single examples do not.
    """
    plain = [str(name) for name, own in result.data.items() if "example" not in own.dims and own.size <= _MOST_ROWS]
    by_shape: dict[object, str] = {}
    for name in (str(next(iter(result.data.data_vars))), *result.measures, *plain):
        by_shape.setdefault(result.data[name].dims, name)
    return list(by_shape.values())


def _safe(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name).strip("-")


def _stems(name: str, parts: Iterable[str]) -> dict[str, str]:
    stems: dict[str, str] = {}
    for index, part in enumerate(parts):
        stem = f"{_safe(name)}_{_safe(part)}" if index else _safe(name)
        stems[part] = f"{stem}-{index}" if stem.lower() in map(str.lower, stems.values()) else stem
    return stems


def _write_pictures(figures: Mapping[Path, go.Figure], width: str | float) -> None:
    for path in figures:
        check_writable(path)
    drawn = pictures([(figure, format_of(path)) for path, figure in figures.items()], width)
    for path, content in zip(figures, drawn, strict=True):
        with replacing(path) as temporary:
            temporary.write_bytes(content)


def _page(results: Mapping[str, Result], figures: Mapping[str, Iterable[go.Figure]]) -> str:
    models = dict.fromkeys(result.provenance["model"]["name"] for result in results.values())
    return render_page("figures.html", model=", ".join(models), results=results, figures=figures, view=view)
