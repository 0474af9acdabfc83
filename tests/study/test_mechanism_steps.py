import pytest

import cellmech as cm
from cellmech.claims import CLAIMS
from cellmech.study.plan import plan
from cellmech.study.settings import settings_for


def test_every_study_names_the_mechanism_and_the_mixed_control_is_on_request():
    def planned(preset, *only):
        return [step.name for step in plan(settings_for(preset), only) if "mechanism" in step.name]

    assert planned("quick") == ["column-mechanism", "row-mechanism"]
    assert planned("quick", "mechanism", "mixed") == planned("paper")
    assert planned("paper")[2:] == ["mixed-column-mechanism", "mixed-row-mechanism"]


@pytest.mark.slow
def test_the_finding_is_on_stdout_and_opens_the_report(study, wired_folder, tmp_path):
    status, out, _ = study("--only", "mechanism,mixed,noise", model=wired_folder("hybrid"))
    finding, control, path = out.splitlines()
    assert status == 0 and path == str(tmp_path / "run" / "report.html")
    assert finding.startswith("Columns are found by meaning (100% [") and ", and rows are found by position" in finding
    assert control.startswith("On mixed values, it is unclear how columns are found (too few tables")
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert page.index(finding) < page.index("does not show that the model counts") < page.index('id="verdicts"')


@pytest.mark.slow
def test_the_claims_about_stages_can_fail_where_the_boundaries_are_wrong(command, wired_folder, tmp_path):
    options = "--only", "stages,mover,mechanism", "--stage-two", "7-7", "--tables", 20
    assert command("study", "--model", wired_folder("counting"), "--out", tmp_path, *options)[0] == 0
    run = cm.load_run(tmp_path)

    def outcomes(*names):
        return {CLAIMS[name].judge(run).outcome for name in names}

    assert outcomes("stage-two-in-the-cells", "movers-act-in-stage-three") == {"fails"}
    later = "stage-two-in-the-cells", "stage-three-at-the-last-token", "rows-pass-the-same-stages"
    run.stage_two = range(1, 2)
    assert outcomes(*later) == {"fails"}
    run.stage_two = None
    assert outcomes("stage-one-in-the-question", *later) == {"holds"}
