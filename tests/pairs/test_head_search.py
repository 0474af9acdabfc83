import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from support.head_sets import EVERY, Loop, usable

import cellmech as cm
from cellmech.analyses.pairs.head_search import most_missed


def test_the_search_patches_exactly_and_scores_its_estimates(llama, reference_of):
    (pair,) = usable(llama, 1)
    loop = Loop(llama, reference_of("llama"), pair)
    found = cm.search_heads(llama, pair, top=3, shortlist=6, sample=2, min_gap=0)
    data, (listed, sampled) = found.data, (list(map(tuple, own)) for own in found.provenance["head_sets"].values())
    exact, guess = {h: loop.effect([h]) for h in listed + sampled}, {h: float(data["estimate"][h]) for h in EVERY}
    assert set(listed) == set(sorted(EVERY, key=lambda h: -abs(guess[h]))[:6]) and data["effect"].count() == 8
    np.testing.assert_allclose([data["effect"][head] for head in exact], list(exact.values()), atol=2e-3)
    for head in listed:
        where = [at for n in data["region"][data["focus"][head]].values for at in loop.pair.regions()[n]]
        assert float(data["focused_effect"][head]) == pytest.approx(loop.effect([head], where=where), abs=2e-3)
    best = sorted(exact, key=lambda head: -abs(exact[head]))[:3]
    assert data["recall"] == len(set(best) & set(listed[:3])) / 3
    assert float(data["correlation"]) == pytest.approx(spearmanr([[guess[h], exact[h]] for h in listed])[0])
    assert all(figure.data for figure in found.figures().values())
    assert "Estimated" in cm.attribute_heads(llama, pair, min_gap=0).figure().layout.title.text


def test_the_bound_on_missed_heads_by_hand():
    # With 2 of 10 sampled and none found: 7 like them leave a chance of 3/45, and 8 of 1/45.
    assert (most_missed(10, 2, 0), most_missed(10, 10, 3), most_missed(10, 0, 0), most_missed(0, 0, 0)) == (7, 3, 10, 0)


@given(st.integers(1, 300), st.data())
def test_the_bound_is_possible_and_a_larger_sample_tightens_it(outside, data):
    sampled = data.draw(st.integers(1, outside))
    found = data.draw(st.integers(0, sampled))
    bound = most_missed(outside, sampled, found)
    assert found <= bound <= outside - sampled + found
    assert most_missed(outside, min(outside, sampled + 1), found) <= bound
