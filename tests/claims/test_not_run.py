"""A claim whose analysis was not run says so, with a command that runs it."""

import json
import shlex

import pytest

import cellmech as cm
from cellmech.claims import CLAIMS

pytest_plugins = ["pytester"]

FILLER = "filler-is-harmless"


@pytest.fixture
def begun(command, folder_of, tmp_path):
    """A study with settings of its own that has only measured accuracy, and what it said on ending."""
    folder, table = tmp_path / "my study", tmp_path / "my table.txt"
    table.write_text("\n".join(";".join(f"{letter}{row}" for letter in "abcde") for row in range(7)))
    own = ["--seed", 3, "--table-format", "pipes", "--rows", 3, "--columns", "3-4", "--from", table, "--delimiter", ";"]
    options = ["--model", folder_of("llama"), "--dtype", "float32", "--tables", 6, "--only", "accuracy"]
    status, _, said = command("study", "--out", folder, *options, *own)
    assert status == 0
    return folder, "\n".join(said)


def verdicts(command, folder):
    return {verdict["name"]: verdict for verdict in json.loads(command("claims", folder, "--format", "json")[1])}


def test_the_command_runs_all_that_the_claim_needs_and_no_more(begun, command):
    folder, name = begun[0], "columns-bind-more-tightly"
    before = verdicts(command, folder)[name]
    assert (before["verdict"], before["status"], before["more_tables"]) == ("inconclusive", "not run", None)
    assert command(*shlex.split(before["command"])[1:])[0] == 0
    after = verdicts(command, folder)
    assert (after[name]["status"], after[name]["command"]) == ("inconclusive", None)
    assert after[name]["advice"].startswith("If the estimates are right, more tables would not help, since the model")
    assert {"binding", "row-alignment-heads"} < dict(cm.load_run(folder).finished()).keys()
    assert after[FILLER]["status"] == "not run"


def test_every_place_that_shows_verdicts_gives_the_command(begun, command, open_page, pytester, monkeypatch):
    folder, said = begun
    verdict = CLAIMS[FILLER].judge(cm.load_run(folder))
    assert f"{len(CLAIMS)} not run" in said and verdict.command.replace(FILLER, "all") in said
    printed = command("claims", folder)[1]
    assert f"not run        {FILLER}" in printed and verdict.command in printed

    page, errors, _ = open_page(folder / "report.html")
    row = page.locator(f"#not-run #claim-{FILLER}")
    assert row.locator(".verdict").text_content() == "not run" and not errors
    assert row.locator(".command").text_content() == verdict.command
    page.close()

    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
    pytester.makepyfile(
        test_unrun=f"""
        from cellmech.claims import CLAIMS
        def test_claim(cellmech_verify): cellmech_verify(CLAIMS["{FILLER}"])
        def test_own(cellmech_results): cellmech_results["noise"]
        """
    )
    outcome = pytester.runpytest_inprocess("-rs", "-p", "no:hypothesispytest", "--cellmech-run", str(folder))
    outcome.assert_outcomes(skipped=2)
    outcome.stdout.fnmatch_lines(
        [f"*{FILLER} not run: *--claim {FILLER}", "*not run: *--only noise"], consecutive=False
    )


def test_an_analysis_that_was_left_with_no_example_is_inconclusive(begun):
    run = cm.load_run(begun[0])
    run.manifest["analyses"]["noise"] = {"status": "skipped", "message": "No example is left."}
    verdict = CLAIMS[FILLER].judge(run)
    assert (verdict.status, verdict.command) == ("inconclusive", None) and "No example is left" in verdict.reason


@pytest.mark.parametrize(("more", "said"), [(["nothing"], "Choose from all, "), ([FILLER, "--dry-run"], "--only")])
def test_a_claim_that_cannot_be_run_is_refused(command, tmp_path, more, said):
    status, _, error = command("study", "--out", tmp_path, "--claim", *more)
    assert status != 0 and said in error[0]
