"""The intervals cover the truth, in the simulations of `benchmarks/coverage.py`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from cellmech.results import bounds

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "coverage.py")))
PROMISED = 0.92


def scores(method, cases, tables):
    drawn = simulation.samples(cases, tables, 10_000)
    return np.array([simulation.score(sample.truth, *method(sample)) for sample in drawn]).T


@pytest.mark.parametrize("tables", [5, 12])
@pytest.mark.parametrize("name", simulation.MEANS)
def test_a_mean_is_covered_and_not_by_width_alone(name, tables):
    coverage, width = scores(simulation.ours, simulation.MEANS[name], tables)
    _, textbook_width = scores(simulation.textbook, simulation.MEANS[name], tables)
    assert coverage.min() >= PROMISED
    assert width.mean() / textbook_width.mean() < (3 if "correlated" in name else 1.6)


def test_the_simulation_catches_the_percentile_bootstrap():
    assert scores(simulation.percentile_bootstrap, [simulation.normal], 5)[0] < 0.86


def test_every_rate_is_covered_on_any_number_of_tables():
    for tables in [*range(5, 41), 100, 500]:
        right, trials = np.arange(tables + 1), np.full(tables + 1, tables)
        low, high = bounds.lowest_share(right / tables, trials), bounds.highest_share(right / tables, trials)
        # Coverage is lowest just outside a bound.
        rates = np.r_[low - 1e-7, high + 1e-7].clip(0, 1)[:, None]
        coverage = (stats.binom.pmf(right, tables, rates) * ((low <= rates) & (rates <= high))).sum(1)
        assert coverage.min() >= PROMISED, tables


def test_the_difference_of_any_two_rates_is_covered():
    """Independent outcomes are the hardest case, since pairs that go together differ less."""
    first, second = (rates.reshape(-1, 1) for rates in np.meshgrid(*[np.linspace(0.01, 0.99, 50)] * 2))
    for tables in range(5, 21):
        gained, lost = np.array([(up, down) for up in range(tables + 1) for down in range(tables + 1 - up)]).T
        trials = np.full(len(gained), tables)
        low = bounds.lowest_difference(gained / tables, lost / tables, trials)
        high = -bounds.lowest_difference(lost / tables, gained / tables, trials)
        gains, losses = first * (1 - second), second * (1 - first)
        chance = stats.binom.pmf(gained, tables, gains) * stats.binom.pmf(lost, tables - gained, losses / (1 - gains))
        assert (chance * ((low <= first - second) & (first - second <= high))).sum(1).min() >= PROMISED, tables


@pytest.mark.slow
@pytest.mark.parametrize("name", simulation.STATISTICS)
def test_a_statistic_that_is_no_mean_is_covered(name):
    assert simulation.simulate(simulation.STATISTICS[name], 5, 200)[0] >= PROMISED
