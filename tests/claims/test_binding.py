"""What the matrix of verdicts does not show about the claims of binding: their controls, and why they are undecided."""

import pytest

import cellmech as cm
from cellmech.claims.registry import CLAIMS
from cellmech.references.compiler import SURE
from cellmech.references.models import COUNTING
from cellmech.references.recipes import same
from cellmech.references.saving import save_reference
from cellmech.references.wiring import Turning, WiredHead, Wiring
from cellmech.study.settings import settings_for
from cellmech.study.unsaved import UnsavedStudy

pytestmark = pytest.mark.slow


def test_heads_that_align_no_better_than_layer_0_show_nothing(tmp_path):
    # Layer 0 does not know the sections yet, so it finds the header as the earlier of two identical words.
    earlier = Turning(({}, {"one": -500 * SURE}), ({"is row name": 1}, {}), 2)
    scores = same("name", "name", 10 * SURE), earlier
    matcher = WiredHead("word matcher", 0, "Finds the same word, and copies nothing.", scores, ())
    model = cm.load_model(str(save_reference(Wiring((*COUNTING.parts, matcher)), tmp_path)))
    verdict = CLAIMS["row-alignment-heads-exist"].judge(UnsavedStudy(model, settings_for(tables=16)))
    attends, beats_layer_0 = verdict.checks
    assert attends.outcome == "holds" and beats_layer_0.outcome != "holds"
    assert beats_layer_0.measured.value == pytest.approx(0, abs=0.01)


def test_where_random_heads_do_as_much_harm_no_worse_than_random_is_told_from_needed(wired):
    # The two column readers fill half of their block, so their control includes the row reader.
    study = UnsavedStudy(wired("counting"), settings_for())
    verdict = CLAIMS["column-heads-are-not-needed"].judge(study)
    assert study["column-ablation"].settings["heads"] == [list(COUNTING.heads[f"column reader {n}"]) for n in (1, 2)]
    assert verdict.outcome == "inconclusive" and "too fragile" in verdict.reason, str(verdict)


def test_an_ablation_padded_with_idle_heads_is_not_judged(wired):
    model = wired("counting")
    study = UnsavedStudy(model, settings_for(tables=12))
    padded = study.chosen("row-alignment-heads")
    study.results["row-ablation"] = cm.ablate(model, cm.generate(2, 4, 4, seed=1), padded, fills=["zero"], controls=1)
    assert CLAIMS["row-ablation-picks-wrong-rows"].judge(study, gated=False).status == "not run"
