import re
from pathlib import Path

import pytest
from support.claim_worlds import world

import cellmech as cm
from cellmech.engine.packing import packed

pytest_plugins = ["pytester"]

GUIDE = Path(__file__).parents[2] / "docs" / "claims.md"


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    # In this process, but without pytester's restoring of `sys.modules`, which torch does not survive.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
    return lambda *arguments: pytester.runpytest_inprocess("-rs", "-p", "no:hypothesispytest", *map(str, arguments))


@pytest.fixture
def saved(random_study, tmp_path):
    """A copy of the study, with results like the paper's or contrary ones."""
    import shutil

    def make(like_paper):
        run = cm.load_run(
            shutil.copytree(random_study, tmp_path / str(like_paper), ignore=shutil.ignore_patterns("records"))
        )
        for name, result in world(run, like_paper).results.items():
            result.save(run.path(name))
        return run.folder

    return make


def test_verdicts_become_passes_failures_and_skips(run_pytest, saved, random_study):
    options = ["--pyargs", "cellmech.claims", "-k", "sawtooth or filler"]
    run_pytest(*options, "--cellmech-run", saved(True)).assert_outcomes(passed=2)
    failed = run_pytest(*options, "--cellmech-run", saved(False))
    failed.assert_outcomes(failed=2)
    failed.stdout.fnmatch_lines(["*-0.90 [[]-0.90, -0.90[]], must be above 0.5*"])
    skipped = run_pytest(*options, "--cellmech-run", random_study)
    skipped.assert_outcomes(skipped=2)
    skipped.stdout.fnmatch_lines(["*not shown to do the task*"])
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
    assert counts[0] > counts[1] == 2  # Only the engine's check of a newly loaded model.


def test_the_claim_in_the_docs_holds_and_fails(run_pytest, pytester, saved):
    (code,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(code.splitlines()) <= 10
    pytester.makepyfile(test_mine=code)
    run_pytest("test_mine.py", "--cellmech-run", saved(True)).assert_outcomes(passed=1)
    run_pytest("test_mine.py", "--cellmech-run", saved(False)).assert_outcomes(failed=1)


def test_a_bad_folder_stops_the_run_with_one_line(run_pytest, tmp_path):
    outcome = run_pytest("--pyargs", "cellmech.claims", "--cellmech-run", tmp_path)
    assert (
        outcome.ret == pytest.ExitCode.USAGE_ERROR and "holds no study" in outcome.stdout.str() + outcome.stderr.str()
    )
