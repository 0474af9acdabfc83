import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from support.results import labelled

from cellmech.results.intervals import estimate, interval


def test_on_many_tables_the_interval_agrees_with_scipys_bootstrap():
    random = np.random.default_rng(1)
    top, bottom = random.exponential(size=2000), random.uniform(1, 3, 2000)
    ratio = scipy.stats.bootstrap([top, bottom], lambda a, b: a.sum() / b.sum(), paired=True, n_resamples=2000, rng=2)
    found = interval(labelled(top / bottom), labelled(bottom))
    np.testing.assert_allclose(found[1:], ratio.confidence_interval, atol=0.003)


@pytest.mark.parametrize(("tables", "threshold"), [(5, 0.5), (9, 0.7), (12, 0.75), (16, 0.8), (32, 0.9)])
@pytest.mark.parametrize("dtype", [bool, float])
def test_a_model_that_is_always_right_clears_a_threshold_but_is_not_certain(tables, threshold, dtype):
    found = interval(labelled(np.ones(tables, dtype)))
    assert threshold < found.low < 0.05 ** (1 / tables) and found.high == 1


@given(st.integers(2, 60), st.floats(0, 1))
def test_a_shares_interval_lies_inside_the_exact_one(tables, rate):
    right = np.arange(tables) < rate * tables
    found, exact = interval(labelled(right)), scipy.stats.binomtest(int(right.sum()), tables).proportion_ci()
    assert exact.low - 1e-6 <= found.low <= found.value <= found.high <= exact.high + 1e-6


@pytest.mark.parametrize("kind", [int, float])
def test_a_measure_of_right_and_wrong_is_a_share_however_it_is_stored(kind):
    right = np.arange(5) < 3
    as_numbers, as_booleans = (estimate("x", labelled(values)) for values in (right.astype(kind), right))
    assert as_numbers["x_low"] == as_booleans["x_low"] > 0 and as_numbers["x_high"] == as_booleans["x_high"]


def test_one_pair_that_gained_does_not_show_a_gain():
    gains = (np.arange(8) == 0).astype(float)
    assert interval(labelled(gains)).low < 0 < interval(labelled(gains), share=True).low
    assert (estimate("x", labelled(np.c_[gains, gains], layer=[0, 1]), share=False)["x_low"] < 0).all()


@pytest.mark.parametrize("value", [0, 1, 0.3, -250])
def test_values_that_differ_by_rounding_alone_give_a_point(value):
    random = np.random.default_rng(0)
    values = value + 1e-7 * random.exponential(size=(5, 200)) ** 3 * random.integers(2, size=(5, 200))
    found = estimate("x", labelled(values, layer=range(200)), labelled(random.exponential(size=5)))
    assert (found["x_high"] - found["x_low"]).max() < 1e-3


def test_an_effect_that_is_zero_by_causality_is_not_taken_for_a_rare_outcome():
    effects = labelled(np.c_[np.zeros(6), np.linspace(0.2, 0.8, 6)], region=[1, 2])
    assert estimate("x", effects)["x_high"][0] == 0
    assert interval(effects.sel(region=1), labelled(np.arange(1.0, 7))) == (0, 0, 0)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=2, max_size=9))
def test_shares_stay_between_0_and_1(rows):
    found = estimate("x", labelled(rows, layer=[0, 1]))
    assert ((found["x_low"] >= 0) & (found["x_low"] <= found["x"])).all()
    assert ((found["x_high"] >= found["x"]) & (found["x_high"] <= 1)).all()


def test_each_cell_has_the_interval_of_its_own_examples():
    random = np.random.default_rng(0)
    values = np.where(random.random((20, 4)) < 0.3, np.nan, random.normal(size=(20, 4)))
    values[:, 0] = np.sign(values[:, 0])
    values = labelled(values, [str(at // 2) for at in range(20)], layer=range(4))
    found = estimate("x", values)
    for layer in range(4):
        alone = interval(values.sel(layer=layer).dropna("example"))
        np.testing.assert_allclose([found[name][layer] for name in ("x", "x_low", "x_high")], alone)


def test_the_table_is_the_unit_and_one_table_has_no_interval():
    values = np.random.default_rng(1).normal(size=12)
    names = [f"{index:02}" for index in range(12)]
    once, repeated = interval(labelled(values, names)), interval(labelled(np.tile(values, 9), names * 9))
    np.testing.assert_allclose(repeated, once)
    assert np.isnan(interval(labelled(values, ["same"] * 12))[1:]).all()


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(0.1, 9), st.booleans()), min_size=2, max_size=9))
def test_weights_give_the_ratio_of_means_and_missing_is_not_zero(rows):
    top, bottom, present = map(np.array, zip(*rows, strict=True))
    found = interval(labelled(np.where(present, top / bottom, np.nan)), labelled(bottom))
    expected = top[present].sum() / bottom[present].sum() if present.any() else np.nan
    np.testing.assert_allclose(found.value, expected, atol=1e-9)
    assert np.isnan(found.low) == (present.sum() < 2)
