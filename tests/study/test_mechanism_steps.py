import pytest

import cellmech as cm
from cellmech.claims import CLAIMS
from cellmech.study.plan import plan
from cellmech.study.settings import settings_for


def test_every_study_names_the_mechanism():
    def planned(preset):
        return [step.name for step in plan(settings_for(preset)) if "mechanism" in step.name]

    assert planned("quick") == planned("paper") == ["column-mechanism", "row-mechanism"]


@pytest.mark.slow
def test_the_finding_is_on_stdout_and_opens_the_report(study, wired_folder, tmp_path):
    status, out, _ = study("--only", "mechanism,noise", model=wired_folder("hybrid"))
    finding, path = out.splitlines()
    assert status == 0 and path == str(tmp_path / "run" / "report.html")
    assert finding.startswith("Columns are found by meaning (100% [") and ", and rows are found by position" in finding
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    marks = "By its position", "By the kind of values", "does not show that the model counts", 'id="verdicts"'
    assert sorted(marks, key=page.index) == list(marks)


@pytest.mark.slow
def test_a_study_of_mixed_values_runs_every_step_on_them(study, wired_folder, tmp_path):
    model = wired_folder("meaning")
    status, out, err = study("--only", "mechanism", "--values", "mixed", model=model)
    assert status == 0 and out.startswith("It is unclear how columns are found (too few tables")
    accuracy = cm.load_run(tmp_path / "run")["accuracy"].data["accuracy"]
    assert accuracy["group"].values.tolist() == ["mixed", "typed"] and accuracy[0] < 0.5 and accuracy[1] == 1
    assert "--values mixed" in err[-1]
    assert "its values is mixed, not typed" in study("--only", "mechanism", model=model)[2][-1]


@pytest.mark.slow
def test_the_claims_about_stages_can_fail_where_the_boundaries_are_wrong(command, wired_folder, tmp_path):
    options = "--only", "stages,mover,mechanism", "--stage-two", "7-7", "--tables", 20
    assert command("study", "--model", wired_folder("counting"), "--out", tmp_path, *options)[0] == 0
    run = cm.load_run(tmp_path)

    def outcomes(*names):
        return {CLAIMS[name].judge(run).outcome for name in names}

    assert outcomes("stage-two-in-the-cells", "movers-act-in-stage-three") == {"fails"}
    later = "stage-two-in-the-cells", "stage-three-at-the-last-token", "rows-pass-the-same-stages"
    run.stage_two = range(2, 3)
    assert outcomes(*later) == {"fails"}
    run.stage_two = None
    assert outcomes("stage-one-in-the-question", *later) == {"holds"}
