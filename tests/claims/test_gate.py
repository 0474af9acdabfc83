import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import cellmech as cm
from cellmech.claims.pins import read_pins
from cellmech.claims.verdicts import Check, Claim
from cellmech.cli import main
from cellmech.errors import AnalysisFailedError, InconclusiveError, InputError
from cellmech.results.intervals import Interval
from cellmech.results.saved_run import Evidence

pytest_plugins = ["pytester"]
GUIDE = Path(__file__).parents[2] / "docs" / "claims.md"
CLAIMS = "--pyargs", "cellmech.claims"
HOLDS, FAILS = "filler-is-harmless", "extra-delimiters-break-the-lookup"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A study of a model that finds columns by meaning, so delimiters do it no harm."""
    out = tmp_path_factory.mktemp("gate")
    options = ["--model", "reference:meaning", "--tables", "14", "--only", "noise,column-mechanism", "--out", str(out)]
    assert main(["study", *options]) == 0
    return out


def pinned(tmp_path, entries):
    path = tmp_path / "verdicts.json"
    path.write_text(json.dumps(entries))
    return path


def test_a_studys_own_verdicts_pass_with_its_known_failure(run_pytest, command, saved, tmp_path):
    entries = json.loads(command("claims", saved, "--mechanism", "--format", "json")[1])
    statuses = {entry["name"]: entry["status"] for entry in entries}
    assert (statuses["column-mechanism"], statuses["row-mechanism"]) == ("meaning", "not run")
    assert (statuses[HOLDS], statuses[FAILS]) == ("holds", "fails")
    outcome = run_pytest(
        *CLAIMS, "--cellmech-run", saved, "--cellmech-strict", "--cellmech-expect", pinned(tmp_path, entries)
    )
    outcome.assert_outcomes(passed=sum(status != "not run" for status in statuses.values()))


def test_a_changed_verdict_shows_both_with_their_numbers(run_pytest, saved, tmp_path):
    check = {"label": "right answers lost", "value": 0.9, "low": 0.7, "high": 1, "above": 0.25}
    entries = [
        {"name": FAILS, "verdict": "holds", "checks": [check]},
        {"name": "column-mechanism", "verdict": "position"},
        {"name": "row-mechanism", "verdict": "unclear"},
        {"name": HOLDS, "verdict": "holds"},
    ]
    outcome = run_pytest(*CLAIMS, "--cellmech-run", saved, "--cellmech-expect", pinned(tmp_path, entries))
    outcome.assert_outcomes(passed=1, failed=3)
    outcome.stdout.fnmatch_lines(["*pinned: holds", "*lost: 0.90 *", "*now: fails", "*lost: 0.00 *above 0.25"])
    outcome.stdout.fnmatch_lines(["*pinned: position", "*now: meaning", "*Columns are found by meaning (*"])
    outcome.stdout.fnmatch_lines(["*pinned: unclear", "*now: not run"])


def test_strict_fails_all_that_would_skip(run_pytest, pytester, saved):
    pytester.makepyfile(test_mine="def test_absent(cellmech_results):\n    cellmech_results['mover-heads']")
    run_pytest("--cellmech-run", saved).assert_outcomes(skipped=1)
    run_pytest("--cellmech-run", saved, "--cellmech-strict").assert_outcomes(failed=1)
    run_pytest("--cellmech-strict").assert_outcomes(errors=1)
    chosen = "-k", f"{HOLDS} or sawtooth"
    run_pytest(*CLAIMS, *chosen, "--cellmech-run", saved, "--cellmech-strict").assert_outcomes(passed=1, failed=1)


def test_a_mistyped_name_fails_and_suggests_the_nearest(run_pytest, pytester, saved):
    pytester.makepyfile(
        test_mine="""
        def test_item(cellmech_results): cellmech_results["mover-head"]
        def test_get(cellmech_results): cellmech_results.get("nosie")
        def test_claim(cellmech_verify): cellmech_verify("filler-is-harmles")
        """
    )
    outcome = run_pytest("--cellmech-run", saved)
    outcome.assert_outcomes(failed=3)
    outcome.stdout.fnmatch_lines([f"*Did you mean {name}?*" for name in ("mover-heads", "noise", HOLDS)])


def test_a_seed_gives_other_tables_and_a_saved_study_refuses_one(run_pytest, pytester, saved):
    test = (
        "def test_tables(cellmech_results):\n    print('first:', cellmech_results['accuracy'].data['table'].values[0])"
    )
    pytester.makepyfile(test_mine=test)
    outcome = run_pytest("-s", "--cellmech-model", "reference:meaning", "--cellmech-tables", 2, "--cellmech-seed", 7)
    first = [cm.generate(1, (4, 5), (4, 5), seed)[0].table_id for seed in (0, 7)]
    assert [table in outcome.stdout.str() for table in first] == [False, True]
    refused = run_pytest("--cellmech-run", saved, "--cellmech-seed", 7)
    assert refused.ret == pytest.ExitCode.USAGE_ERROR and "seed 0" in refused.stdout.str() + refused.stderr.str()


def test_pins_that_no_test_reached_fail_the_run(run_pytest, pytester, saved, tmp_path):
    path = pinned(tmp_path, [{"name": HOLDS, "verdict": "holds"}, {"name": FAILS, "verdict": "holds"}])
    gate = "--cellmech-run", saved, "--cellmech-expect", path
    pytester.makepyfile(test_mine="def test_unrelated(): pass")
    forgotten = run_pytest(*gate)
    assert forgotten.ret == pytest.ExitCode.TESTS_FAILED and "add --pyargs cellmech.claims" in forgotten.stdout.str()
    assert run_pytest(*CLAIMS, *gate, "-k", HOLDS).ret == pytest.ExitCode.OK
    strict = run_pytest(*CLAIMS, *gate, "-k", HOLDS, "--cellmech-strict")
    assert (
        strict.ret == pytest.ExitCode.TESTS_FAILED
        and f"not tested (--cellmech-strict): {FAILS};" in strict.stdout.str()
    )


def test_an_old_study_never_stands_in_for_the_model_that_was_named(run_pytest, saved, tmp_path):
    chosen, folder = (*CLAIMS, "-k", HOLDS), shutil.copytree(saved, tmp_path / "tuned")
    assert run_pytest(*chosen, "--cellmech-model", folder).ret == pytest.ExitCode.OK
    assert run_pytest(*chosen, "--cellmech-run", folder, "--cellmech-revision", "v2").ret == pytest.ExitCode.USAGE_ERROR
    # It is now a model's folder, and one that cannot be loaded.
    (folder / "config.json").write_text("{}")
    assert run_pytest(*chosen, "--cellmech-model", folder).ret == pytest.ExitCode.USAGE_ERROR


def test_a_crash_behind_the_gate_or_a_presupposed_claim_is_no_mere_doubt():
    def raising(error):
        def read(evidence):
            raise error

        return read

    def claim(checks, presupposes=None, gate=lambda evidence: None):
        return Claim("mine", "", "", "", checks, presupposes, gate)

    crash = raising(AnalysisFailedError("noise failed: out of memory"))
    for checks in (lambda _: [Check("x", Interval(1, 1, 1), "above", 0)], raising(InconclusiveError("no stages"))):
        assert not claim(checks).judge(Evidence()).broken
        for verdict in (claim(checks, claim(crash)).judge(Evidence()), claim(checks, gate=crash).judge(Evidence())):
            assert verdict.broken and "out of memory" in str(verdict)


def test_two_pins_that_an_edit_ran_together_are_refused(tmp_path):
    path = pinned(tmp_path, [{"name": HOLDS, "verdict": "holds"}, {"name": FAILS, "verdict": "fails"}])
    path.write_text(path.read_text().replace("}, {", ", "))
    with pytest.raises(InputError, match="has 'name' twice"):
        read_pins(path)


def test_pins_without_a_study_are_a_usage_error(run_pytest, tmp_path):
    path = pinned(tmp_path, [{"name": HOLDS, "verdict": "holds"}])
    assert run_pytest(*CLAIMS, "--cellmech-expect", path).ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([], "pins no verdict"),
        ([{"name": HOLDS, "verdict": "inconclusive", "status": "not run"}], "pins no verdict"),
        ({HOLDS: "holds"}, "a list"),
        (["holds"], "needs a name"),
        ([{"name": HOLDS}], "cannot be"),
        ([{"name": HOLDS[:-1], "verdict": "holds"}], f"Did you mean {HOLDS}"),
        ([{"name": HOLDS, "verdict": "hold"}], "Did you mean holds"),
        ([{"name": HOLDS, "verdict": "holds", "status": "fails"}], "differ"),
        ([{"name": HOLDS, "verdict": "holds"}] * 2, "twice"),
        ([{"name": HOLDS, "verdict": "holds", "format_version": 2}], "upgrade"),
        ([{"name": "row-mechanism", "verdict": "holds"}], "Choose from position"),
    ],
)
def test_a_file_that_could_mislead_is_refused(tmp_path, entries, message):
    with pytest.raises(InputError, match=message):
        read_pins(pinned(tmp_path, entries))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pins_are_read_as_any_shell_saves_them(tmp_path, encoding):
    entry = {"name": HOLDS, "verdict": "holds", "format_version": "1"}
    (tmp_path / "v.json").write_text(json.dumps([entry]), encoding=encoding)
    assert list(read_pins(tmp_path / "v.json")) == [HOLDS]


@pytest.mark.slow
def test_the_job_in_the_docs_passes_the_same_circuit_and_fails_another(run_pytest, command, pytester, wired_folder):
    guide = GUIDE.read_text(encoding="utf-8")
    study, claims = (shlex.split(line) for line in re.findall(r"^cellmech (.*runs/base[^>\n]*)", guide, re.MULTILINE))
    (job,) = re.findall(r"- run: pytest (.*)", guide)
    shutil.copytree(wired_folder("counting"), "models/base")
    assert command(*study)[0] == 0
    (pytester.path / "verdicts.json").write_text(command(*claims)[1])
    for tuned, status in [("counting", pytest.ExitCode.OK), ("naming", pytest.ExitCode.TESTS_FAILED)]:
        shutil.copytree(wired_folder(tuned), "models/tuned", dirs_exist_ok=True)
        outcome = run_pytest(*shlex.split(job))
        assert outcome.ret == status and not outcome.parseoutcomes().get("skipped")
    outcome.stdout.fnmatch_lines(["*column-mechanism has changed.", "*pinned: position", "*now: name"])
