"""Results as pictures, pages and CSV files."""

import csv
import re
import struct
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.results import PROVENANCE, labelled

import cellmech as cm
from cellmech.errors import CellmechError, CellmechWarning, InputError
from cellmech.figures import pictures
from cellmech.figures.charts import bars, canvas, heatmap
from cellmech.figures.paper import for_paper
from cellmech.results.intervals import estimate

TEXTS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =1", "\t=1", "a;=1", 'say "hi",\n=1', "Köln", "<b>$x$</b>"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "version-2.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "study"


@pytest.fixture
def worded():
    values = labelled(-np.arange(1.0, 31).reshape(3, 10) / 7, word=TEXTS)
    return cm.Result("own", xr.Dataset(estimate("score", values, share=False)), PROVENANCE)


@pytest.fixture
def browsers(monkeypatch):
    """Stands in for kaleido, and lists the jobs that each browser was given."""
    calls = []

    def draw(jobs):
        calls.append(jobs)
        for job in jobs:
            job["path"].write_bytes(b"picture")

    monkeypatch.setattr(pictures, "_draw", draw)
    return calls


def test_pictures_have_a_column_s_width_and_legible_text(worded):
    pytest.importorskip("kaleido")
    try:
        pdf, svg, png = pictures.pictures([(worded.figure(), format) for format in pictures.FORMATS], "column")
    except CellmechError as error:
        if "none was found" not in str(error):
            raise
        pytest.skip("there is no browser")
    assert float(re.search(rb"/MediaBox \[0 0 ([\d.]+)", pdf)[1]) / 72 == pytest.approx(3.3, abs=0.03)
    (dots,), (per_metre,) = struct.unpack_from(">I", png, 16), struct.unpack_from(">I", png, png.index(b"pHYs") + 4)
    assert dots / (per_metre * 0.0254) == pytest.approx(3.3, abs=0.01)
    drawing = ElementTree.fromstring(svg)
    assert float(drawing.get("width")) / 96 == pytest.approx(3.3, abs=0.01)
    points = 3.3 * 72 / float(drawing.get("viewBox").split()[2])
    texts = list(drawing.findall(".//{*}text"))
    assert min(float(re.search(r"font-size: ([\d.]+)px", text.get("style"))[1]) for text in texts) * points > 5.99
    assert {"Köln", "<b>$x$</b>"} <= {"".join(text.itertext()) for text in texts}


def test_a_csv_file_holds_the_exact_numbers_and_no_formula(worded, tmp_path):
    worded.export(tmp_path / "n.csv")
    with (tmp_path / "n.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header[:2] == ["word", "score"]
    assert [row[0] for row in rows] == [f"'{text}" for text in TEXTS[:6]] + TEXTS[6:]
    assert [row[1] for row in rows] == worded.data["score"].to_numpy().tolist()


def test_a_page_draws_with_no_network(worded, tmp_path, open_page):
    worded.export(tmp_path / "n.html")
    page, errors, requests = open_page(tmp_path / "n.html")
    assert "<b>$x$</b>" in page.locator(".xtick").all_text_contents()
    assert (errors, requests) == ([], [])


def test_a_whole_study_takes_one_browser(command, run, browsers, tmp_path):
    status, out, _ = command("export", run, "--out", tmp_path, "--format", "pdf", "--format", "csv")
    results = dict(cm.load_run(run).finished())
    assert (status, len(browsers)) == (0, 1)
    assert sorted(out.splitlines()) == sorted(map(str, tmp_path.iterdir()))
    assert len(list(tmp_path.glob("*.pdf"))) == sum(len(result.figures()) for result in results.values())
    assert (tmp_path / "mover-heads_attention.pdf").is_file()
    for name, result in results.items():
        frames = [pd.read_csv(path) for path in (tmp_path / f"{name}.csv", *tmp_path.glob(f"{name}_*.csv"))]
        assert set(result.measures) <= {column for frame in frames for column in frame}
    tried = pd.read_csv(next(tmp_path.glob("*_tried_first_layer.csv")))
    (vectors,) = (result for result in results.values() if result.kind == "shift-vectors")
    np.testing.assert_allclose(tried["tried_aimed"], vectors.data["tried_aimed"])
    saved = pd.read_csv(tmp_path / "mover-heads.csv").set_index(["layer", "head"])["effect"].unstack()
    np.testing.assert_allclose(saved, results["mover-heads"].data["effect"], rtol=1e-6)


def test_the_command_writes_one_figure(command, run, browsers, tmp_path):
    source, out = run / "results" / "accuracy.nc", tmp_path / "new" / "a.SVG"
    assert command("export", source, "--out", out, "--figure", "sizes", "--width", "5")[:2] == (0, f"{out}\n")
    ((job,),) = browsers
    assert job["fig"]["layout"]["title"]["text"] == cm.load_result(source).figure("sizes").layout.title.text
    assert job["opts"]["width"] * job["opts"]["scale"] == pytest.approx(5 * 96)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("results/accuracy.nc --out a.jpg", r"\.pdf, \.svg"),
        ("results/accuracy.nc --out a.pdf --figure size", "classes, sizes"),
        ("results/accuracy.nc --out a.pdf --format png", "does not agree"),
        ("results/accuracy.nc --out a.pdf --measure share", "Only a CSV"),
        ("results/accuracy.nc --out a.csv --figure sizes", "Name the measure"),
        ("results/accuracy.nc --out a.png --width 900", "inches"),
        ("results/accuracy.nc --out a.png --width nan", "inches"),
        ("results/absent.nc --out a.pdf", "absent.nc"),
        ("results --out paper", "no study"),
        (". --out a.pdf", "Give --out a folder"),
        (". --out paper --format eps", "pdf, svg"),
        (". --out paper --figure sizes", "Give --out a file"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(command, run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    source, *options = arguments.split()
    status, _, (line,) = command("export", run / source, *options)
    assert status == 1 and re.search(message, line)
    assert not list(tmp_path.iterdir())


def test_what_is_missing_is_named_and_the_old_file_kept(worded, tmp_path, monkeypatch):
    pytest.importorskip("kaleido")
    (path := tmp_path / "a.pdf").write_text("old")
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "absent"))
    with pytest.raises(CellmechError, match="Install Chrome or Chromium"):
        worded.export(path)
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(CellmechError, match=r"pip install 'cellmech\[export\]'"):
        worded.export(path)
    assert path.read_text() == "old"
    with pytest.raises(InputError, match="column, page, screen"):
        worded.export(path, width="wide")


def test_a_crowded_map_keeps_its_numbers_and_thins_its_ticks():
    values = np.random.default_rng(0).normal(size=(32, 32))
    data = xr.Dataset({"v": (("layer", "head"), values)}, {"layer": range(32), "head": range(32)})
    figure = heatmap(data, "v", "head", "layer", "word " * 30)
    before, narrow = figure.to_json(), for_paper(figure, 3.3)
    np.testing.assert_array_equal(narrow.data[0].z, values)
    assert 5 < len(narrow.layout.xaxis.tickvals) <= 16
    assert narrow.layout.title.text.split("<br>")[0].count("word") < 13
    assert figure.to_json() == before


def test_every_bar_keeps_its_name():
    names = [f"SO-{number}" for number in range(1040, 1060)]
    upright = bars({"v": xr.Dataset({"v": ("key", np.ones(20))}, {"key": names})}, "v", "", "")
    level = canvas("", height=200).add_bar(x=np.ones(20), y=names, orientation="h")
    assert list(for_paper(upright, 3.3).layout.xaxis.ticktext) == names
    assert list(for_paper(level, 3.3).layout.yaxis.ticktext) == names
    assert for_paper(level, 3.3).layout.height > 20 * 12


def test_only_a_narrow_mechanism_loses_its_drawn_example(run):
    figure = cm.load_run(run)["row-mechanism"].figure()
    assert ["Donor" in for_paper(figure, inches).to_json() for inches in (3.3, 6.9)] == [False, True]


def test_a_graph_that_is_too_wide_says_which_width_it_needs():
    graph = canvas("").update_xaxes(range=[0, 16])
    for place in range(16):
        graph.add_annotation(x=place + 0.5, y=1, text="L12H10", bordercolor="#222")
    with pytest.warns(CellmechWarning, match="inches or more") as caught:
        for_paper(graph, 3.3)
    needed = float(re.search(r"([\d.]+) inches", str(caught[0].message))[1])
    assert 72 * 10 * needed / for_paper(graph, needed).layout.width >= 4.99
