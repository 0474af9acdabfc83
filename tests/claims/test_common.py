import numpy as np
import pytest
from support.results import labelled

from cellmech.claims.common import best_on_other_half


def test_each_table_is_judged_where_the_other_half_does_best():
    values = labelled([[1, 0], [1, 0], [0, 1], [0, 1]], tables="aabb", layer=[3, 7])
    assert best_on_other_half(values, "layer").values.tolist() == [7, 7, 3, 3]


def test_a_pick_heeds_weights_missing_values_and_the_weakest_of_several_checks():
    values = labelled([[1, 0], [1, 0], [0, 2], [0, 2], [np.nan] * 2, [np.nan] * 2], site=["x", "y"])
    assert set(best_on_other_half(values, "site").values) == {"y"}
    assert set(best_on_other_half(values, "site", labelled([9, 9, 1, 1, np.nan, np.nan])).values) == {"x"}
    both = labelled([[[9, 0], [1, 1]]] * 2, site=["x", "y"], check=range(2))
    assert set(best_on_other_half(both, "site").values) == {"y"}


def test_the_peak_of_noise_is_not_above_its_mean():
    random, peaks = np.random.default_rng(0), []
    for _ in range(40):
        noise = labelled(random.normal(size=(10, 20)), layer=range(20))
        peaks.append(float(noise.sel(layer=best_on_other_half(noise, "layer")).mean()))
    # The best of twenty layers, picked on the tables that judge it, would average 0.59.
    assert np.mean(peaks) == pytest.approx(0, abs=0.15)
