"""Each of CL's claims holds on results like the paper's, fails on contrary ones, and never holds by chance."""

from dataclasses import replace

import pytest
import xarray as xr
from support.claim_worlds import world

import cellmech as cm
from cellmech.claims.registry import CLAIMS
from cellmech.claims.verdicts import below
from cellmech.results.saved_run import Evidence

CL = [name for name, claim in CLAIMS.items() if claim.source.startswith("CL ")]


@pytest.fixture(scope="module")
def worlds(random_study):
    return {outcome: world(cm.load_run(random_study), outcome == "holds") for outcome in ("holds", "fails")}


def test_there_are_at_least_15():
    assert len(CL) >= 15 and all(CLAIMS[name].statement and CLAIMS[name].reported for name in CL)


@pytest.mark.parametrize("outcome", ["holds", "fails"])
@pytest.mark.parametrize("name", CL)
def test_each_claim_can_hold_and_can_fail(worlds, name, outcome):
    # In the contrary world what a claim presupposes fails too, which would leave it inconclusive.
    claim = CLAIMS[name] if outcome == "holds" else replace(CLAIMS[name], presupposes=None)
    verdict = claim.judge(worlds[outcome])
    assert verdict.outcome == outcome, str(verdict)


def test_none_holds_on_random_weights_even_with_the_gate_off(random_study):
    run = cm.load_run(random_study)
    verdicts = [claim.judge(run, gated=False) for claim in CLAIMS.values()]
    assert [str(verdict) for verdict in verdicts if verdict.outcome == "holds"] == []
    assert not any("was not run" in verdict.reason for verdict in verdicts if verdict.claim.name in CL)
    assert sum(verdict.outcome == "fails" for verdict in verdicts) >= 10


def test_a_model_that_cannot_do_the_task_gets_no_verdict(worlds, random_study):
    evidence = Evidence(worlds["holds"].results | {"accuracy": cm.load_run(random_study)["accuracy"]}, range(2, 4))
    assert {CLAIMS[name].judge(evidence).outcome for name in CL} == {"inconclusive"}


def test_a_claim_about_heads_that_were_not_found_is_inconclusive(worlds):
    assert "presupposes" in CLAIMS["rope-makes-the-diagonal"].judge(worlds["fails"]).reason


def test_a_few_agreeing_tables_are_not_certainty():
    def lost(count):
        names = [str(index) for index in range(count)]
        return below(
            "lost", xr.DataArray([0.0] * count, {"example": names, "table": ("example", names)}, "example"), 0.25
        )

    assert lost(5).outcome == "inconclusive" and lost(5).measured.high == pytest.approx(0.4345, abs=1e-4)
    assert lost(20).outcome == "holds"


def test_without_a_stage_two_claims_about_it_are_inconclusive(worlds):
    verdict = CLAIMS["coordinate-heads-are-in-stage-two"].judge(Evidence(worlds["fails"].results))
    assert verdict.outcome == "inconclusive" and "no Stage II" in verdict.reason
