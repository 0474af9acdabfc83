import json
import shlex

import pytest
import xarray as xr

import cellmech as cm
from cellmech.errors import InputError
from cellmech.results.commands import DEEPER_TABLES
from cellmech.results.manifest import read_manifest
from cellmech.results.mechanism import is_beyond_doubt
from cellmech.study import stopping
from cellmech.study.folder import settings_in, write_manifest
from cellmech.study.plan import STEPS, plan
from cellmech.study.progress import Pace
from cellmech.study.settings import settings_for

BRIEF = ["accuracy", "column-mechanism", "row-mechanism", "mover-heads", "stages-column-swap"]


@pytest.mark.parametrize(
    ("clear_from", "spent"),
    [
        ({"row": 24, "column": 24}, {"row": 24, "column": 24}),
        ({"row": 24, "column": 99}, {"row": 24, "column": 32}),
        ({"row": 99, "column": 24}, {"row": 40, "column": 24}),
        ({"row": 24, "column": 32}, {"row": 24, "column": 32}),
        ({"row": 99, "column": 99}, {"row": 32, "column": 32}),
    ],
)
def test_tables_go_to_the_axis_that_is_in_doubt(monkeypatch, clear_from, spent):
    monkeypatch.setattr(stopping, "is_beyond_doubt", bool)
    assert stopping.tables_to_spend(lambda axis, tables: tables >= clear_from[axis], 24) == spent
    assert stopping.passes(spent) <= stopping.BUDGET and max(spent.values()) <= DEEPER_TABLES


@pytest.mark.slow
@pytest.mark.parametrize("name", ["counting", "meaning"])
def test_a_known_mechanism_is_beyond_doubt_only_on_enough_tables(wired, name):
    few, many = (cm.find_mechanism(wired(name), cm.generate(n, 5, 5), question=False) for n in (8, 10))
    assert few.provenance["mechanism"] == many.provenance["mechanism"] != "unclear"
    # Eight heads in a row have a two-sided p of 0.008, and ten of 0.002.
    assert (is_beyond_doubt(few), is_beyond_doubt(many)) == (False, True)


def test_only_generated_tables_are_said_to_follow_the_stopping_rule():
    note = STEPS["row-mechanism"].note
    assert "stopping rule" in note(settings_for("brief")) and not note(settings_for("brief", files=("staff.csv",)))


def test_only_the_brief_study_puts_the_mechanism_before_the_accuracy():
    order = {preset: [step.name for step in plan(settings_for(preset), BRIEF)] for preset in ("brief", "quick")}
    assert order == {"brief": ["column-mechanism", "row-mechanism", "accuracy", *BRIEF[3:]], "quick": BRIEF}


def test_a_brief_study_that_stopped_after_its_mechanism_cannot_shrink(study, tmp_path):
    assert study("--preset", "brief", "--only", "accuracy")[0] == 0
    manifest = read_manifest(tmp_path / "run")
    finished = manifest["analyses"]["accuracy"]
    waiting = {"accuracy": finished | {"status": "waiting"}}
    write_manifest(tmp_path / "run", manifest | {"analyses": waiting})
    assert settings_in(tmp_path / "run", "brief", tables=5).tables == 5
    write_manifest(tmp_path / "run", manifest | {"analyses": waiting | {"column-mechanism": finished}})
    with pytest.raises(InputError, match="of 6 tables"):
        settings_in(tmp_path / "run", "brief", tables=5)


def test_time_left_follows_the_work_that_was_really_done():
    pace = Pace([100, 100, 200])
    assert (pace.share, pace.seconds_left(3)) == (0, None)
    pace.finish_step()  # Its records were there.
    pace.add(50)
    assert (pace.share, pace.seconds_left(10)) == (0.375, 50)
    pace.add(500)
    assert 0.375 < pace.share < 0.5


@pytest.mark.slow
def test_the_brief_study_ends_with_the_finding_and_grows_into_the_quick_one(command, tmp_path):
    out = tmp_path / "run"
    brief = "study", "--model", "reference:counting", "--preset", "brief", "--out", out
    status, printed, told = command(*brief, "--tables", 10, "--swap-pairs", 5)
    finding, report = printed.splitlines()
    assert status == 0 and finding.count("found by position") == 2 and report == str(out / "report.html")
    assert any("% |" in line or "%|" in line for line in told)
    run = cm.load_run(out)
    assert [name for name, _ in run.finished()] == BRIEF and run.stages
    assert run["column-mechanism"].data.sizes["example"] == 10

    records = {path: path.stat().st_mtime_ns for path in out.glob("records/*/*.npz")}
    deeper = shlex.split(told[-1].partition("cellmech ")[2])
    assert deeper[-2:] == ["--tables", str(DEEPER_TABLES)]
    deeper[-1:] = ["12", "--swap-pairs", "6", "--only", ",".join(BRIEF)]
    assert command(*deeper)[0] == 0
    assert {path: path.stat().st_mtime_ns for path in records} == records
    fresh = [tmp_path / "fresh" if word == str(out) else word for word in deeper]
    assert command(*fresh)[0] == 0
    assert len(list(out.glob("records/*/*.npz"))) == len(list(tmp_path.glob("fresh/records/*/*.npz")))
    for name, result in cm.load_run(tmp_path / "fresh").finished():
        measure = result.measures[0]
        xr.testing.assert_allclose(cm.load_run(out)[name].data[measure], result.data[measure], atol=1e-4)

    assert command(*brief)[0] == 0
    settings = json.loads((out / "study.json").read_text())["settings"]
    assert (settings["preset"], settings["tables"], settings["swap_pairs"]) == ("quick", 12, 6)
