"""What a release stored still opens. An archive holds one version's files, from a tiny model: never edit it."""

import json
import re
import tarfile
from pathlib import Path

import pytest
import xarray as xr

import cellmech as cm
from cellmech.claims.registry import PAPERS
from cellmech.errors import InputError
from cellmech.figures.registry import VIEWS
from cellmech.results.ranking_files import read_heads
from cellmech.results.saved_run import OLDER_RULES

FIXTURES = Path(__file__).parents[1] / "fixtures"


def unpacked(version, folder):
    with tarfile.open(FIXTURES / f"version-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpacked(1, tmp_path_factory.mktemp("stored"))


def kinds_that_open_whole_and_draw(folder):
    kinds = set()
    for path in folder.rglob("*.nc"):
        result = cm.load_result(path)
        xr.testing.assert_equal(result.data, xr.load_dataset(path))
        assert all(figure.data for figure in result.figures().values()) and len(result.to_frame()), path.name
        kinds.add(result.kind)
    return kinds


def test_a_study_of_format_2_opens_with_its_split_stages_and_mechanism(tmp_path, command):
    assert "mechanism" in kinds_that_open_whole_and_draw(unpacked(2, tmp_path))
    run = cm.load_run(tmp_path / "study")
    assert run.chosen("mover-heads").tables == set(run.manifest["split"]["choosing"])
    assert run.stages.locating == range(4, 6) and run["row-mechanism"].provenance["mechanism"] == "position"
    assert command("report", run.folder)[0] == 0
    now = {verdict["name"]: verdict for verdict in json.loads(command("claims", run.folder, "--format", "json")[1])}
    for verdict in json.loads((tmp_path / "claims.json").read_text()):
        assert set(verdict) <= set(now[verdict["name"]]) and now[verdict["name"]]["status"] == verdict["status"]


def test_every_kind_of_result_opens_whole_and_draws(stored):
    kinds = kinds_that_open_whole_and_draw(stored)
    released = json.loads((FIXTURES / "version-1-names.json").read_text())["kinds"]
    assert kinds == set(released) and kinds <= set(VIEWS)


def test_a_study_gives_its_report_and_verdicts(stored, command, tmp_path):
    assert command("report", stored / "study", "--out", tmp_path / "report.html")[0] == 0
    body = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<h1>")[2]
    assert re.search(r"\bCLK?\b", body).start() == body.index(PAPERS)
    printed = command("claims", stored / "study", "--format", "json")[1]
    now = {verdict["name"]: verdict for verdict in json.loads(printed)}
    released = {verdict["name"]: verdict for verdict in json.loads((stored / "claims.json").read_text())}
    for name, verdict in released.items():
        assert set(verdict) <= set(now[name]) and now[name]["verdict"] == verdict["verdict"], name
    # The other claims that this study can measure have had their rules corrected. The last rests on its own stages.
    for name in ("row-names-come-to-match", "column-names-come-to-match", "row-alignment-is-early"):
        measured = [[check["value"] for check in one[name]["checks"]] for one in (now, released)]
        assert measured[0] and measured[0] == pytest.approx(measured[1], abs=1e-5), name


def test_printed_verdicts_say_what_the_papers_letters_mean(stored, command):
    _, printed, notes = command("claims", stored / "study")
    assert "(CL " in printed and "(CLK " in printed and notes == [OLDER_RULES, PAPERS]


@pytest.mark.parametrize("name", ["heads.csv", "heads.json"])
def test_a_printed_ranking_is_read_back(stored, name):
    run = cm.load_run(stored / "study")
    assert read_heads(stored / name, run.model) == run["mover-heads"].top(3)


def test_a_newer_printed_ranking_is_refused(tmp_path):
    (tmp_path / "heads.csv").write_text("layer,head,format_version\n1,0,2.0\n")
    with pytest.raises(cm.CellmechError, match="upgrade"):
        read_heads(tmp_path / "heads.csv", {"fingerprint": ""})


def test_generated_tables_keep_their_fields_and_their_seed(stored, command):
    now = json.loads(command("generate", "--tables", 1, "--rows", 2, "--columns", 2)[1])
    assert json.loads((stored / "tables.jsonl").read_text()).items() <= now.items()


def test_heads_saved_as_floats_are_read_only_if_whole(tmp_path):
    path = tmp_path / "heads.csv"
    path.write_text("layer,head\n20.0,0.00\n10,3\n")
    assert read_heads(path, {"fingerprint": ""}) == [(20, 0), (10, 3)]
    path.write_text("layer,head\n20.05,1\n")
    with pytest.raises(InputError, match="whole numbers"):
        read_heads(path, {"fingerprint": ""})
