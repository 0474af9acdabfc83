"""Every claim of CL gets the verdict that follows from a model's wiring.

The right verdicts, and the reasons for them, are the table in docs/reference-models.md.
"""

import re
from functools import cache
from pathlib import Path

import pytest

import cellmech as cm
from cellmech.claims.registry import CLAIMS
from cellmech.references.models import REFERENCES, VARIANTS
from cellmech.study.running import Study
from cellmech.study.settings import settings_for
from cellmech.study.worker import Worker

PAGE = (Path(__file__).parents[2] / "docs" / "reference-models.md").read_text(encoding="utf-8")
CL = [name for name, claim in CLAIMS.items() if claim.source.startswith(("CL ", "beyond CL "))]
MODELS = (*REFERENCES, "random")


def read_matrix():
    """The right outcome, by (model, claim)."""
    header, _, *lines = PAGE[PAGE.index("| Claim |") :].split("\n\n")[0].splitlines()
    matrix = {}
    for line in lines:
        row = dict(zip(*(map(str.strip, text.split("|")) for text in (header, line)), strict=True))
        outcomes = {model: row[model].replace("?", "inconclusive") for model in MODELS}
        outcomes |= {model: outcome for outcome, model in re.findall(r"(\w+) on `(\w+)`", row["Variants"])}
        matrix |= {(model, row["Claim"].strip("`")): outcome for model, outcome in outcomes.items()}
    return matrix


MATRIX = read_matrix()


@pytest.fixture(scope="module")
def study_of(wired, tmp_path_factory):
    """A model's quick study, in which a step runs when a claim first needs it."""

    @cache
    def study(name):
        folder, settings = tmp_path_factory.mktemp(name), settings_for(format="csv" if name == "accented" else None)
        return Study(Worker(wired(name), settings, folder), folder)

    return study


def test_the_matrix_has_every_claim_both_holding_and_not():
    assert {claim for _, claim in MATRIX} == set(CL)
    assert {model for model, _ in MATRIX} <= {*MODELS, *VARIANTS}
    for name in CL:
        outcomes = {outcome for (_, claim), outcome in MATRIX.items() if claim == name}
        assert "holds" in outcomes and len(outcomes) > 1, name


@pytest.mark.slow
@pytest.mark.parametrize(("model", "claim"), sorted(MATRIX))
def test_the_verdict_follows_from_the_wiring(study_of, model, claim):
    verdict = CLAIMS[claim].judge(study_of(model))
    assert verdict.outcome == MATRIX[model, claim] and not verdict.broken, str(verdict)


@pytest.mark.slow
def test_none_holds_on_random_weights_even_with_the_gate_off(study_of):
    verdicts = [CLAIMS[name].judge(study_of("random"), gated=False) for name in CL]
    assert [str(verdict) for verdict in verdicts if verdict.outcome == "holds"] == []
    # Most claims stop at a precondition. That some fail shows that verdicts are reached at all.
    assert any(verdict.outcome == "fails" for verdict in verdicts)


def test_no_claim_of_either_paper_holds_on_a_random_model_with_experts(random_study):
    run = cm.load_run(random_study)
    verdicts = [claim.judge(run, gated=False) for claim in CLAIMS.values()]
    assert [str(verdict) for verdict in verdicts if verdict.outcome == "holds"] == []
    # Most claims stop at a precondition. That some fail shows that verdicts are reached at all.
    assert any(verdict.outcome == "fails" for verdict in verdicts)
