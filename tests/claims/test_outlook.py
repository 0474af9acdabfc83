"""What an inconclusive claim says about more tables, against simulated studies of the size that it asks for."""

import numpy as np
import pytest
import xarray as xr
from support.results import PROVENANCE, labelled

import cellmech as cm
from cellmech.claims.checks import Check, above, below, measure
from cellmech.claims.outlook import growth_needed
from cellmech.claims.verdicts import Claim
from cellmech.results.intervals import Interval, estimate
from cellmech.results.saved_run import Evidence, SavedRun

PILOTS = {
    "normal": (np.array([-1.0, -0.4, 0, 0.3, 0.7, 1, 1.4, 2]), 0),
    "skewed": (np.random.default_rng(0).exponential(size=12), 0.6),
    "mostly right": (np.arange(8) < 7, 0.7),
    "mostly wrong": (np.arange(16) < 5, 0.5),
    "always right": (np.ones(8, bool), 0.9),
    "paired": (np.array([1.0, 1, 1, -1, 0, 0, 0, 0, 0, 0, 0, 0]), 0),
}


def share_decided(pilot, threshold, tables):
    """Simulates studies of a model for which the pilot's values are the truth."""
    values = np.random.default_rng(0).choice(pilot, (round(tables), 2000))
    found = estimate("x", labelled(values, study=range(2000)), share=pilot.dtype == bool)
    return float((found["x_low"] > threshold if pilot.mean() > threshold else found["x_high"] <= threshold).mean())


@pytest.mark.parametrize("name", PILOTS)
@pytest.mark.parametrize("with_values", [True, False])
def test_a_study_of_the_size_asked_for_mostly_decides_and_a_quarter_of_it_does_not(name, with_values):
    pilot, threshold = PILOTS[name]
    check = above("x", labelled(pilot), threshold)
    assert check.outcome == "inconclusive"
    tables = len(pilot) * growth_needed(check if with_values else Check("x", check.measured, "above", threshold))
    assert share_decided(pilot, threshold, tables) > 0.75
    # From an interval alone there is no telling how much of its width is owed to its few tables.
    assert not with_values or share_decided(pilot, threshold, tables / 4) < 0.6


def result(values, **provenance):
    return cm.Result("x", xr.Dataset(estimate("x", labelled(values))), PROVENANCE | {"excluded": {}} | provenance)


def accuracy(right, tables):
    data = estimate("accuracy", labelled(np.arange(tables) < right)) | estimate("chance", labelled([0.25] * tables))
    return cm.Result("accuracy", xr.Dataset(data), PROVENANCE)


def claim_that(*checks, **more):
    return Claim("mine", "", "", "", lambda evidence: checks, **more)


SEVEN_OF_EIGHT = labelled(np.arange(8) < 7)
ABLE = Evidence({"accuracy": accuracy(32, 32)})


def test_all_checks_must_come_to_hold_but_one_failure_decides():
    near, far = above("near", SEVEN_OF_EIGHT, 0.8), above("far", SEVEN_OF_EIGHT, 0.6)
    assert claim_that(near, far).judge(ABLE).outlook.growth == growth_needed(near) > growth_needed(far)
    assert claim_that(near, below("far", SEVEN_OF_EIGHT, 0.6)).judge(ABLE).outlook.growth == growth_needed(far)
    assert claim_that(above("clear", SEVEN_OF_EIGHT, 0.1)).judge(ABLE).advice == ""


def test_more_tables_do_not_help_a_model_that_guesses_but_may_show_that_one_does_better():
    mine = claim_that(above("x", SEVEN_OF_EIGHT, 0.1))
    assert "would not help, since the model" in mine.judge(Evidence({"accuracy": accuracy(2, 12)})).advice
    assert mine.judge(Evidence({"accuracy": accuracy(5, 12)})).outlook.helps


def test_more_tables_do_not_help_an_estimate_on_its_threshold():
    for threshold in (0.875, 0.87):
        assert "sits on its threshold" in claim_that(above("x", SEVEN_OF_EIGHT, threshold)).judge(ABLE).advice
    assert claim_that(Check("x", Interval(1, np.nan, np.nan), "above", 0)).judge(ABLE).outlook.helps is None
    assert claim_that(Check("a count", Interval(0, 0, 2), "above", 0)).judge(ABLE).outlook.helps is None


@pytest.mark.parametrize(("presupposed", "helps"), [((below, 0.1), False), ((below, 0.7), False), ((above, 0.7), True)])
def test_a_claim_is_only_as_hopeful_as_the_one_that_it_presupposes(presupposed, helps):
    check, threshold = presupposed
    mine = claim_that(above("x", SEVEN_OF_EIGHT, 0.1), presupposes=claim_that(check("y", SEVEN_OF_EIGHT, threshold)))
    verdict = mine.judge(ABLE)
    assert verdict.status == "inconclusive" and verdict.outlook.helps is helps


def test_too_few_tables_ask_for_enough():
    verdict = Claim("mine", "", "", "", lambda evidence: [measure(labelled([1.0, 2.0]))]).judge(ABLE)
    assert verdict.outlook.growth * 2 >= 5 and "measured on 2 tables" in verdict.reason


@pytest.mark.parametrize(
    ("reads", "swap_pairs", "expected"),
    [
        (["tables", "top"], 12, {"tables": 32 * 6}),
        (["tables", "swap_pairs"], 12, {"swap_pairs": 12 * 6, "tables": 24 * 6}),
        (["tables", "swap_pairs"], 4, {"tables": 32 * 6}),
        (["questions"], 12, {"questions": 10 * 6}),
        ([], 12, {}),
    ],
)
def test_the_setting_that_limits_the_analysis_is_the_one_that_grows(tmp_path, reads, swap_pairs, expected):
    settings = {"tables": 32, "swap_pairs": swap_pairs, "questions": 10, "files": []}
    run = SavedRun(tmp_path, {"settings": settings, "analyses": {"mine": {"reads": reads}}})
    run.results = ABLE.results | {"mine": result(np.arange(8) < 7, excluded=dict.fromkeys(range(9), "no foil"))}
    verdict = Claim("mine", "", "", "", lambda run: [above("x", run["mine"].data["x_by_example"], 0.7)]).judge(run)
    assert verdict.to_json()["more_tables"] == {"help": True, "times": 6, "settings": expected}
    assert all(f"--{name.replace('_', '-')} {value}" in verdict.advice for name, value in expected.items())


@pytest.mark.slow
def test_the_study_that_is_asked_for_decides_a_claim_that_is_true_of_a_wired_model(command, tmp_path):
    name = "filler-is-harmless"
    study = ["study", "--model", "reference:counting", "--out", tmp_path, "--claim", name]
    assert command(*study, "--tables", 6)[0] == 0
    verdict = cm.claims.CLAIMS[name].judge(cm.load_run(tmp_path))
    assert verdict.status == "inconclusive" and 12 <= verdict.outlook.settings["tables"] <= 24
    assert command(*study, *verdict.advice.rstrip(".").split()[-2:])[0] == 0
    assert cm.claims.CLAIMS[name].judge(cm.load_run(tmp_path)).status == "holds"
