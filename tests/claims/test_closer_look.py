from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from cellmech.claims.registry import CLOSER_LOOK as CLAIMS
from cellmech.errors import NotApplicableError
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.results.saved_run import Evidence

N = 60
IDS = [str(at) for at in range(N)]
RECORDS = Records(IDS, IDS)
LAYERS = range(6)


def each(name, values, **coords):
    """A measure with about these values on every example."""
    noise = np.random.default_rng(len(name)).normal(0, 1e-3, (N, *np.shape(values)))
    return estimate(name, RECORDS.array(np.asarray(values) + noise, **coords))


def rates(name, shares, **coords):
    """A measure that is true of this share of the examples."""
    return estimate(name, RECORDS.array(np.less.outer(np.arange(N) / N, shares), **coords))


def stored(name, values, **coords):
    return {name + end: xr.DataArray(values, coords) for end in ("", "_low", "_high")}


def thirds(early, middle, late):
    return np.repeat([early, middle, late], 2, axis=0)


def built(as_reported):
    """Results in which every claim is true, or every claim is false, of a model that answers well."""

    def pick(true, false):
        return true if as_reported else false

    tasks, rules = ["tables", "maths"], ["overlap", "kl"]
    even, left, right = [0.25] * 4, [0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]
    shares = np.stack(
        [pick(thirds(even, left, even), thirds(left, [0.4, 0.2, 0.2, 0.2], left)), [pick(right, left)] * 6]
    )
    masks, routes = (
        ["untouched", "first quarter", "second quarter", "last quarter"],
        ["untouched", "table experts", "random 1"],
    )
    styles, formats, rankings = ["direct", "chain of thought"], ["markdown", "html"], ["table heads", "mover heads"]
    reasoned = rates("accuracy", pick([0.4, 0.8], [0.8, 0.4]), style=styles)
    lensed = ["tables", "tables, step by step", "maths"]
    data = {
        "accuracy": rates("accuracy", 0.8) | each("chance", 0.2),
        "attention-dynamics": rates("accuracy", 0.8)
        | each("chance", 0.2)
        | {"source": RECORDS.array(["wtq"] * N)}
        | each(
            "ratio", [pick([0.4, 0.2, 0.4], [0.1, 0.8, 0.1])] * 6, layer=LAYERS, segment=["system", "table", "template"]
        )
        | each("entropy", pick(thirds(5, 4, 5), thirds(5, 4, 3)), layer=LAYERS)
        | each(
            "contribution",
            thirds([1, 1, 1], [1, 1, 2], pick([1, 1, 3], [1, 4, 3])),
            layer=LAYERS,
            origin=["system", "template", "table"],
        ),
        "attention-answers": each("focus", pick(thirds(0.05, 0.4, 0.2), thirds(0.5, 0.4, 0.2)), layer=LAYERS)
        | each("focus_chance", 0.05)
        | rates("accuracy", 0.5)
        | rates("response_hit", pick([0.5, 0.9], [0.05, 0.9]), top=[1, 20])
        | rates("answer_hit", [0.5, 0.9], top=[1, 20])
        | each("response_chance", [0.2, 0.8], top=[1, 20])
        | each("answer_chance", [0.2, 0.8], top=[1, 20])
        | stored("auroc", [pick(0.9, 0.4)], signal=["right cell"]),
        "table-masking": rates("accuracy", [0.8, 0, 0, 0], condition=masks)
        | rates("drop", [0, 0.7, pick(0.7, 0.1), 0.1], condition=masks),
        "effective-depth": each("top_overlap", np.ones((3, 6)), task=lensed, layer=LAYERS)
        | stored("depth", [*[pick([4, 5], [2, 2])] * 2, [4, 4]], task=lensed, rule=rules)
        | stored("depth_gap", [*[pick([0, 1], [-2, -2])] * 2, [0, 0]], task=lensed, rule=rules),
        "table-experts": each("share", shares, task=tasks, layer=LAYERS, expert=range(4))
        | {"overlap_chance": xr.DataArray(0.25)},
        "expert-rerouting": rates("drop", [0, 0.4, pick(0.1, 0.7)], condition=routes),
        "table-formats": each("entropy", [[4] * 6, [pick(5, 3)] * 6], format=formats, layer=LAYERS)
        | each("twin_distance", pick(thirds(0.9, 0.6, 0.3), thirds(0.3, 0.6, 0.9)), layer=LAYERS)
        | each("accuracy", [0.8, pick(0.8, 0.5)], format=formats),
        "chain-of-thought": reasoned
        | {"outcome": xr.where(reasoned["accuracy_by_example"], "right", "wrong")}
        | each(
            "gain",
            pick(1, -1) * np.stack([thirds(0, 0.1, 0.1), thirds(0.1, -0.1, -0.1)]),
            steps=["all tokens", "final answer"],
            layer=LAYERS,
        ),
        "retrieval-overlap": stored("overlap", [0.7, 0.7], ranking=rankings)
        | stored("layer_chance", [pick(0.2, 0.8)] * 2, ranking=rankings)
        | each("top_score", 0.5),
        "table-heads": each("contribution", 1),
        "mover-heads": each("effect", 1),
    }
    provenance = {"settings": {"count": 1}}
    return Evidence({name: Result(name, xr.Dataset(own), provenance) for name, own in data.items()})


@pytest.mark.parametrize("name", CLAIMS)
def test_each_claim_can_hold_and_can_fail(name):
    verdict = CLAIMS[name].judge(built(True))
    assert verdict.outcome == "holds", str(verdict)
    assert len(verdict.checks) > 1, "every claim has a control"
    verdict = replace(CLAIMS[name], presupposes=None).judge(built(False))
    assert verdict.outcome == "fails", str(verdict)


def test_claims_without_their_subject_are_not_applicable():
    class Dense(Evidence):
        def _fetch(self, name):
            raise NotApplicableError("This model has no experts.")

    def not_applicable(evidence):
        return {name for name, claim in CLAIMS.items() if claim.judge(evidence).outcome == "not applicable"}

    results = built(True).results
    dense = Dense({name: result for name, result in results.items() if "expert" not in name})
    assert not_applicable(dense) == {name for name in CLAIMS if "experts" in name} != set()
    for name in ("effective-depth", "table-experts"):
        results[name] = replace(results[name], data=results[name].data.drop_sel(task="maths"))
    assert not_applicable(Evidence(results)) == {name for name in CLAIMS if "maths" in name} != set()
