"""The claims about coordinate heads and steering, at the quick study's sizes, on wirings made to fool them."""

from functools import cache

import pytest

import cellmech as cm
from cellmech.claims.registry import CLAIMS
from cellmech.references import parts
from cellmech.references.models import COUNTING, NAMING
from cellmech.references.saving import save_reference
from cellmech.references.vocabulary import name_code
from cellmech.references.wiring import ONE, Match, Turning, Unit, WiredHead, WiredUnits, Wiring
from cellmech.results.saved_run import Evidence
from cellmech.study.settings import settings_for
from cellmech.study.unsaved import UnsavedStudy

STAGE_TWO = range(4, 6)
COLUMN = {"column": 1}
STEERING = ("a-unit-vector-steers", "shift-vectors-compose")

# None of these heads writes anything. Rotation gives the last two a far larger contrast than the first has.
DECOYED = Wiring(
    (
        *NAMING.parts,
        *parts.readers("column", 1),
        WiredHead("avoider", 7, "Avoids the asked column.", (Match(COLUMN, COLUMN, -1),), ()),
        WiredHead("neighbour", 5, "Prefers near tokens.", (Turning(({"one": 50}, {}), (ONE, {}), 0),), ()),
        WiredHead("deaf", 5, "Its query ignores the question.", (Turning(({"one": 50}, {}), ({}, COLUMN), 0),), ()),
    )
)
# The query holds the column's index, but the keys hold only a name, which says nothing of that index.
HALF_BLIND = Wiring(
    (
        *NAMING.parts,
        *parts.readers("column", 1),
        WiredUnits("spreader", 4, "Makes a code of the index.", (Unit(ONE, COLUMN, {"tally": list(name_code(5))}),)),
        WiredHead("half blind", 7, "Matches that code to names.", (Match({"tally": 1}, {"column name": 1}, 30),), ()),
    )
)
OWN_WIRINGS = {"decoyed": DECOYED, "half blind": HALF_BLIND}


@pytest.fixture(scope="module")
def model(wired, tmp_path_factory):
    @cache
    def load(name):
        if name in OWN_WIRINGS:
            return cm.load_model(save_reference(OWN_WIRINGS[name], tmp_path_factory.mktemp("wired")))
        return wired(name)

    return load


@pytest.fixture(scope="module")
def study(model):
    @cache
    def run(name, **changes):
        evidence = UnsavedStudy(model(name), settings_for(**changes))
        evidence.stage_two = STAGE_TWO
        return evidence

    return run


def verdict(name, evidence):
    return CLAIMS[name].judge(evidence, gated=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "claim", "outcome"),
    [
        ("counting", "coordinate-heads-match-columns", "holds"),
        ("counting", "coordinate-heads-match-from-the-last-token", "holds"),
        ("counting", "coordinate-heads-are-in-stage-two", "holds"),
        ("counting", "coordinate-heads-serve-several-columns", "holds"),
        ("counting", "rope-makes-the-diagonal", "fails"),
        ("rotary", "rope-makes-the-diagonal", "holds"),
        ("naming", "coordinate-heads-match-columns", "fails"),
        ("naming", "coordinate-heads-serve-several-columns", "fails"),
        ("decoyed", "coordinate-heads-match-columns", "holds"),
        ("decoyed", "coordinate-heads-serve-several-columns", "holds"),
        ("decoyed", "coordinate-heads-are-in-stage-two", "fails"),
        ("decoyed", "rope-makes-the-diagonal", "fails"),
        *(("counting", claim, "holds") for claim in STEERING),
        *(("naming", claim, "fails") for claim in STEERING),
    ],
)
def test_the_verdict_follows_from_the_wiring(study, name, claim, outcome):
    found = verdict(claim, study(name))
    assert found.outcome == outcome, str(found)


@pytest.mark.slow
def test_a_lone_negative_head_outranks_those_whose_diagonal_is_the_rotations(study):
    ranking, heads = study("decoyed")["coordinate-heads"], DECOYED.heads
    assert ranking.top(1) == [heads["avoider"]]
    data = ranking.at([heads[name] for name in ("avoider", "neighbour", "deaf")])
    avoider, *others = data["specific_contrast"].values
    assert avoider < -1 and others == pytest.approx([0, 0], abs=1e-3)
    # Raw contrast would choose the second, and shuffling only the keys' labels would let the third through.
    assert data["contrast"][1] > 10 and abs(data["contrast"] - data["shuffled_contrast"])[2] > 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_what_the_key_tables_hold_by_chance_makes_no_coordinate_head(study, seed):
    run = study("half blind", seed=seed)
    assert run["coordinate-heads"].top(1) == [HALF_BLIND.heads["half blind"]]
    found = verdict("coordinate-heads-match-columns", run)
    assert found.outcome != "holds", str(found)


@pytest.mark.slow
def test_the_true_coordinate_heads_come_first_at_both_places(study):
    heads = COUNTING.heads
    assert study("counting")["coordinate-heads"].top(1) == [heads["column locator"]]
    expected = {heads[name] for name in ("column locator", "mover 1", "mover 2", "mover 3")}
    assert set(study("counting")["last-token-coordinate-heads"].top(4)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"values": "mixed"}], ids=["typed", "mixed"])
def test_a_linear_index_is_steered_exactly_and_the_papers_setting_comes_too_late(study, changes):
    run = study("counting", **changes)
    steered = run["steering"]
    assert steered.settings["alpha"] == 1 and steered.settings["layers"] in ([2], [3])
    assert not set(steered.data["table"].values) & set(run["steering-vectors"].data["table"].values)
    data = steered.data.sel(vector=["unit", "direct", "composed"])
    assert (data["moved"] == 1).all() and abs(data["effect"] - 1).max() < 0.01
    assert abs(steered.data["effect"].sel(vector="unit in Stage II")).max() < 0.01


@pytest.mark.slow
def test_spoiling_the_answer_earns_an_effect_but_no_verdict(model, study):
    examples, vectors = cm.generate(16, 2, 6), study("naming")["steering-vectors"]
    options = {"shifts": [-2, -1, 1, 2], "alphas": [], "compositions": 1}
    spoiled = Evidence({"steering": cm.steer(model("naming"), examples, vectors, layers=[3], alpha=8, **options)})
    for claim in STEERING:
        found = verdict(claim, spoiled)
        assert found.checks[0].outcome == "holds" and found.outcome == "fails", str(found)
