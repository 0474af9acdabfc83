import re
from pathlib import Path

import pytest

import cellmech as cm
from cellmech.engine.packing import packed

pytest_plugins = ["pytester"]

GUIDE = Path(__file__).parents[2] / "docs" / "claims.md"


@pytest.mark.model
def test_verdicts_become_passes_failures_and_skips(run_pytest, wired_folder, tmp_path):
    options = ["--pyargs", "cellmech.claims", "-k", "extra-delimiters or filler"]
    sized = [*options, "--cellmech-tables", 14]
    judged = run_pytest(*sized, "--cellmech-model", "reference:meaning", "--cellmech-run", tmp_path / "meaning")
    judged.assert_outcomes(passed=1, failed=1)
    judged.stdout.fnmatch_lines(["*right answers lost: 0.00 *, must be above 0.25*"])
    run_pytest(*options, "--cellmech-run", tmp_path / "meaning").assert_outcomes(passed=1, failed=1)
    run_pytest(*sized, "--cellmech-model", wired_folder("random")).assert_outcomes(skipped=2)
    run_pytest(*options).assert_outcomes(skipped=2)


def test_a_models_analyses_run_on_demand_and_are_cached(run_pytest, pytester, folder_of, monkeypatch):
    passes, run = [], packed.PackedPass.run
    monkeypatch.setattr(packed.PackedPass, "run", lambda self: (passes.append(1), run(self)))
    options = ["--pyargs", "cellmech.claims", "-k", "come-to-match", "--cellmech-tables", 6, "--rootdir", pytester.path]
    counts = []
    for _ in range(2):
        passes.clear()
        run_pytest(*options, "--cellmech-model", folder_of("llama")).assert_outcomes(skipped=2)
        counts.append(len(passes))
    (folder,) = pytester.path.glob(".pytest_cache/d/cellmech-*")
    assert [name for name, _ in cm.load_run(folder).finished()] == ["accuracy", "binding"]
    assert counts[0] > counts[1] == 3  # Only the checks of a newly loaded model: the engine's, and attention's.


@pytest.mark.model
def test_the_claim_in_the_docs_holds_and_its_opposite_fails(run_pytest, pytester):
    (code,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(code.splitlines()) <= 10
    pytester.makepyfile(test_mine=code, test_opposite=code.replace("above", "below"))
    outcome = run_pytest("--cellmech-model", "reference:naming", "--cellmech-tables", 8)
    outcome.assert_outcomes(passed=1, failed=1)
    outcome.stdout.fnmatch_lines(["*must be below 0.5*"])


def test_a_bad_folder_stops_the_run_with_one_line(run_pytest, tmp_path):
    outcome = run_pytest("--pyargs", "cellmech.claims", "--cellmech-run", tmp_path)
    assert (
        outcome.ret == pytest.ExitCode.USAGE_ERROR and "holds no study" in outcome.stdout.str() + outcome.stderr.str()
    )
