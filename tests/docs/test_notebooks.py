"""Every notebook runs from top to bottom. `CELLMECH_MODEL` puts a trained model in place of the tiny ones."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import cellmech as cm
from cellmech.references.models import COUNTING

FOLDER = Path(__file__).parents[2] / "notebooks"
# A tiny or a reference model for each notebook, and how many figures it must draw at the least.
NOTEBOOKS = {
    "1-three-stages": ("llama", 6),
    "2-counting-and-steering": ("llama", 6),
    "3-attention-depth-experts": ("olmoe", 6),
    "4-your-own": ("llama", 1),
    "5-follow-a-circuit": ("reference:counting", 8),
}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


@pytest.fixture(scope="module")
def client():
    """One kernel for all, since importing torch takes longer than a tiny model's work."""
    client = NotebookClient(nbformat.v4.new_notebook(), kernel_name="python3")
    with client.setup_kernel(cwd=str(FOLDER)):
        yield client


def test_every_notebook_is_listed_and_all_are_small():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == set(NOTEBOOKS)
    assert sum(path.stat().st_size for path in FOLDER.glob("*.ipynb")) < 4_000_000


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_stored_with_outputs_that_show_on_a_code_host(name):
    cells = [cell for cell in read(name).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert {kind for data in shown for kind in data} <= {"text/plain", "text/html", "image/png"}
    assert sum("image/png" in data for data in shown) >= NOTEBOOKS[name][1]
    assert not [data for data in shown if "<iframe" in data.get("text/html", "")]


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.slow
def test_notebook_runs(name, client, folder_of):
    architecture, figures = NOTEBOOKS[name]
    settings = {"CELLMECH_TABLES": os.environ.get("CELLMECH_TABLES", "6")}
    if "CELLMECH_MODEL" not in os.environ:
        model = architecture if architecture.startswith("reference:") else folder_of(architecture)
        settings |= {"CELLMECH_MODEL": model, "CELLMECH_DTYPE": "float32"}
        # Random weights barely tell a pair's prompts apart.
        settings["CELLMECH_MIN_GAP"] = "0"
    client.nb = read(name)
    fresh = f"import os\nos.environ.update({settings!r})\n%reset -f"
    client.nb.cells.insert(0, nbformat.v4.new_code_cell(fresh))
    for index, cell in enumerate(client.nb.cells):
        client.execute_cell(cell, index)

    outputs = [output for cell in client.nb.cells for output in cell.get("outputs", ())]
    # An error while displaying a value does not fail its cell.
    assert not [output.evalue for output in outputs if output.output_type == "error"]
    assert sum("application/vnd.plotly.v1+json" in output.get("data", {}) for output in outputs) >= figures
    if settings.get("CELLMECH_MODEL") == "reference:counting":
        assert_follows_the_wiring("".join(output.get("text", "") for output in outputs))


def assert_follows_the_wiring(printed):
    head = {name: cm.Head(*place) for name, place in COUNTING.heads.items()}
    assert f"{head['row locator']} feeds the movers' queries: 1.00" in printed
    assert f"{head['row gatherer']} feeds those heads' queries: 1.00" in printed
    assert f"{head['row reader']} writes at the row's name: 1.00" in printed
    assert "The trail's 6 heads keep 1.00" in printed and "6 of the trail's heads are in the circuit" in printed
