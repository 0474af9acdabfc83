"""Figures as PDF, SVG or PNG, which kaleido draws in a browser."""

import struct
import zlib
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import plotly.graph_objects as go

from cellmech.errors import CellmechError, InputError
from cellmech.figures.paper import for_paper

FORMATS = ("pdf", "svg", "png")
_INCHES = {"column": 3.3, "page": 6.9}
_NARROWEST, _WIDEST = 2.5, 20
_SCREEN_PIXELS, _SCREEN_SCALE = 900, 1.5
_CSS_DPI, _PRINT_DPI = 96, 480
_PNG_HEADER_BYTES = 33


def inches_of(width: str | float) -> float | None:
    """Returns a width in inches, or None for a screen's."""
    if width == "screen":
        return None
    inches = _INCHES.get(width) if isinstance(width, str) else width
    if not isinstance(inches, Real) or not _NARROWEST <= float(inches) <= _WIDEST:
        raise InputError(
            f"The width cannot be {width!r}. Give column, page, screen, or {_NARROWEST} to {_WIDEST} inches."
        )
    return float(inches)


def picture(figure: go.Figure, format: str = "png", width: str | float = "column") -> bytes:
    """Draws one figure, and returns the content of its file."""
    return pictures([(figure, format)], width)[0]


def pictures(wanted: Sequence[tuple[go.Figure, str]], width: str | float) -> list[bytes]:
    """Draws each figure in its format, all in one browser."""
    inches = inches_of(width)
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.{format}") for index, (_, format) in enumerate(wanted)]
        _draw([_job(figure, path, inches) for (figure, _), path in zip(wanted, paths, strict=True)])
        return [
            _with_dpi(path.read_bytes()) if inches and path.suffix == ".png" else path.read_bytes() for path in paths
        ]


def _job(figure: go.Figure, path: Path, inches: float | None) -> dict[str, Any]:
    is_png = path.suffix == ".png"
    if inches is None:
        width, scale = _SCREEN_PIXELS, _SCREEN_SCALE if is_png else 1
    else:
        figure = for_paper(figure, inches)
        width = figure.layout.width
        scale = inches * (_PRINT_DPI if is_png else _CSS_DPI) / width
    options = {"format": path.suffix[1:], "width": width, "height": figure.layout.height, "scale": scale}
    return {"fig": figure.to_dict(), "path": path, "opts": options}


def _draw(jobs: list[dict[str, Any]]) -> None:
    try:
        from kaleido import errors, write_fig_from_object_sync
    except ImportError:
        raise CellmechError("PDF, SVG and PNG need kaleido. Install it with: pip install 'cellmech[export]'") from None
    remedy = "Install Chrome or Chromium, as with: plotly_get_chrome. BROWSER_PATH may name its program."
    try:
        # plotly's own call cannot turn MathJax off, which kaleido would fetch from the network.
        write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
    except errors.ChromeNotFoundError:
        raise CellmechError(f"PDF, SVG and PNG need a browser, and none was found. {remedy}") from None
    except (errors.BrowserFailedError, errors.BrowserClosedError, TimeoutError) as error:
        raise CellmechError(f"The browser that draws PDF, SVG and PNG did not start, or stopped. {remedy}") from error


def _with_dpi(png: bytes) -> bytes:
    """Records a PNG's resolution, so that a word processor places it at the width that it was made for."""
    per_metre = round(_PRINT_DPI / 0.0254)
    chunk = b"pHYs" + struct.pack(">IIB", per_metre, per_metre, 1)
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:_PNG_HEADER_BYTES] + framed + png[_PNG_HEADER_BYTES:]
