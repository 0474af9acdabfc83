"""Run the notebooks on their real models, and store each with outputs that show on a code host.

A code host runs no scripts and shows no frames, so every figure and page is stored as a picture.
"""

import shutil
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Annotated

import nbformat
import plotly.graph_objects as go
import typer
from nbclient import NotebookClient
from PIL import Image
from playwright.sync_api import sync_playwright

from cellmech.figures.pictures import picture

FOLDER = Path(__file__).parent
PLOTLY = "application/vnd.plotly.v1+json"
# A frame that reaches beyond the window may be left blank.
WIDTH, TALLEST = 900, 2000


def screenshot(html: str) -> bytes:
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": WIDTH, "height": TALLEST})
        body = f"<body style='font-family: sans-serif; margin: 0'>{html}</body>"
        page.set_content(f"<!doctype html>{body}", wait_until="networkidle")
        page.frames[-1].wait_for_function("document.readyState == 'complete' && document.body.innerText.trim()")
        return page.locator("body").screenshot()


def with_fewer_colours(png: bytes) -> bytes:
    """Makes a picture about a third of its size, which keeps the notebooks small."""
    smaller = BytesIO()
    Image.open(BytesIO(png)).convert("RGB").quantize(dither=Image.Dither.NONE).save(smaller, "png", optimize=True)
    return smaller.getvalue()


def for_a_code_host(data: dict) -> dict:
    """Puts a picture in place of a figure, or of HTML that needs its own styles or scripts."""
    html = data.get("text/html", "")
    if PLOTLY in data:
        drawn = picture(go.Figure(data[PLOTLY]["data"], data[PLOTLY]["layout"]), "png", width="screen")
    elif 'class="dataframe"' not in html and ("<iframe" in html or "style" in html):
        drawn = screenshot(html)
    else:
        return data
    return {
        "image/png": b64encode(with_fewer_colours(drawn)).decode(),
        "text/plain": data.get("text/plain", "A figure"),
    }


def make_static(notebook: nbformat.NotebookNode) -> None:
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        # Progress bars go to stderr, or are widgets.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        cell.outputs = [one for one in cell.outputs if not any("widget" in kind for kind in one.get("data", ()))]
        for output in cell.outputs:
            if "data" in output:
                output.data, output.metadata = for_a_code_host(output.data), {}


def store(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, kernel_name="python3", record_timing=False, store_widget_state=False)
    client.execute(cwd=str(FOLDER))
    make_static(notebook)
    nbformat.write(notebook, path)


def main(notebooks: Annotated[list[Path] | None, typer.Argument(help="By default, all of them.")] = None) -> None:
    for path in notebooks or sorted(FOLDER.glob("*.ipynb")):
        store(path)
        print(path)


if __name__ == "__main__":
    typer.run(main)
