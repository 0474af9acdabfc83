import numpy as np
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from support.results import labelled

from cellmech.results.intervals import interval


def test_the_interval_agrees_with_scipys_bootstrap():
    values = np.random.default_rng(1).exponential(size=60)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=2).confidence_interval
    np.testing.assert_allclose(interval(labelled(values)), [values.mean(), *expected], atol=0.03)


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
