"""Measure, by a seeded simulation, how often the 95% intervals cover the truth and how wide they are.

Run `python benchmarks/coverage.py`. It needs no model. Each entry is the coverage in percent and, in brackets, the
median width. A row with several cases, such as several rates, shows their lowest coverage and their mean width.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import stats

from cellmech.results.experts import most_used, overlap_interval
from cellmech.results.heads import overlap, share_in_layers
from cellmech.results.intervals import estimate, stored_interval
from cellmech.results.result import Ranking
from cellmech.results.statistics import auroc, drawn_interval, drawn_means, entropy

SIZES = (5, 8, 12, 32, 100)
RATES = (0.01, 0.03, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
# The chances that a pair gains, and that it loses.
CHANGES = ((0.02, 0.02), (0.05, 0.05), (0.1, 0.1), (0.25, 0.25), (0.1, 0), (0.2, 0.05), (0.4, 0.1), (0.64, 0.04))

Random = np.random.Generator


class Sample(NamedTuple):
    """Many simulated studies, with values as (table, example of that table, study)."""

    truth: float
    values: np.ndarray
    weights: np.ndarray | None = None


def normal(random: Random, size: tuple[int, ...]) -> Sample:
    return Sample(0, random.normal(size=size))


def exponential(random: Random, size: tuple[int, ...]) -> Sample:
    return Sample(1, random.exponential(size=size))


def lognormal(random: Random, size: tuple[int, ...]) -> Sample:
    return Sample(np.exp(0.5), random.lognormal(size=size))


def mildly_weighted(random: Random, size: tuple[int, ...]) -> Sample:
    return Sample(0, random.normal(size=size), random.uniform(1, 3, size))


def lognormal_weights(random: Random, size: tuple[int, ...]) -> Sample:
    """Draw normal values whose correlation with the weights' logarithm is 0.6."""
    logarithm = random.normal(size=size)
    return Sample(0.6, 0.6 * logarithm + 0.8 * random.normal(size=size), np.exp(logarithm))


def exponential_weights(random: Random, size: tuple[int, ...]) -> Sample:
    """Draw values that are their own weight plus normal noise."""
    weights = random.exponential(size=size)
    return Sample(2, weights + random.normal(size=size), weights)


def right_or_wrong(rate: float, random: Random, size: tuple[int, ...]) -> Sample:
    return Sample(rate, random.random(size) < rate)


def four_to_a_table(rate: float, likeness: float, random: Random, size: tuple[int, ...]) -> Sample:
    """Draw four outcomes from each table, whose correlation within a table is `likeness`."""
    concentration = 1 / likeness - 1
    own_rate = random.beta(rate * concentration, (1 - rate) * concentration, size)
    return Sample(rate, random.random((size[0], 4, size[2])) < own_rate)


def paired(gains: float, losses: float, random: Random, size: tuple[int, ...]) -> Sample:
    return Sample(gains - losses, random.choice([1.0, -1.0, 0.0], size, p=[gains, losses, 1 - gains - losses]))


MEANS: dict[str, list[Callable[..., Sample]]] = {
    "normal": [normal],
    "exponential": [exponential],
    "weights from 1 to 3": [mildly_weighted],
    "lognormal weights, correlated": [lognormal_weights],
    "exponential weights, correlated": [exponential_weights],
    "right or wrong": [partial(right_or_wrong, rate) for rate in RATES],
    "the same, 4 to a table": [partial(four_to_a_table, rate, like) for rate in RATES[::2] for like in (0.1, 0.6)],
    "paired differences": [partial(paired, *chances) for chances in CHANGES],
}
BEYOND_THE_PROMISE = {"lognormal": [lognormal]}


def labelled(values: np.ndarray, *dims: str, each: int = 1) -> xr.DataArray:
    """Label values whose first axis runs over the examples, of which each table has `each`."""
    tables = (np.arange(len(values)) // each).astype(str)
    return xr.DataArray(values, dims=["example", *dims], coords={"table": ("example", tables)})


def ours(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    _, each, studies = sample.values.shape
    values = labelled(sample.values.reshape(-1, studies), "study", each=each)
    weights = None if sample.weights is None else values.copy(data=sample.weights.reshape(-1, studies))
    found = estimate("x", values, weights, share=sample.values.dtype == bool)
    return found["x_low"].to_numpy(), found["x_high"].to_numpy()


def textbook(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Give Wilson's interval for one outcome to a table, and otherwise Student's on the tables' weighted means."""
    tables, each, _ = sample.values.shape
    values = sample.values.mean(1)
    weights = np.ones_like(values) if sample.weights is None else sample.weights[:, 0]
    mean = np.average(values, 0, weights)
    if sample.values.dtype == bool and each == 1:
        wilson = np.array(
            [stats.binomtest(right, tables).proportion_ci(method="wilson") for right in range(tables + 1)]
        )
        return tuple(wilson[np.round(mean * tables).astype(int)].T)
    radius = stats.t.ppf(0.975, tables - 1) * stats.sem(weights / weights.mean(0) * (values - mean))
    return mean - radius, mean + radius


def percentile_bootstrap(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    values = sample.values.mean(1)
    weights = np.ones_like(values) if sample.weights is None else sample.weights[:, 0]
    counts = np.random.default_rng(0).multinomial(len(values), np.full(len(values), 1 / len(values)), 1000)
    return tuple(np.quantile(counts @ (values * weights) / (counts @ weights), [0.025, 0.975], axis=0))


def score(truth: float, low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    """Return the share of intervals that cover the truth, and their median width."""
    return float(np.mean((low <= truth + 1e-9) & (truth - 1e-9 <= high))), float(np.median(high - low))


def samples(cases: list[Callable[..., Sample]], tables: int, studies: int) -> list[Sample]:
    return [case(np.random.default_rng([tables, number]), (tables, 1, studies)) for number, case in enumerate(cases)]


# The other statistics. Each function simulates one study, and returns the truth and the interval's two bounds.

HEAD_SCORES = np.random.default_rng(0).exponential(size=(12, 8))
OTHER_SCORES = HEAD_SCORES + 0.7 * np.random.default_rng(1).normal(size=(12, 8))
EXPERT_SHARES = np.random.default_rng(0).dirichlet(np.ones(32), size=(2, 4))


def _ranking(scores: np.ndarray, random: Random, tables: int) -> Ranking:
    values = labelled(scores + random.normal(size=(tables, *scores.shape)), "layer", "head")
    values = values.assign_coords(layer=range(12), head=range(8))
    return Ranking("heads", xr.Dataset(estimate("score", values)), {"ranked_by": "score"})


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(np.argsort(-scores, axis=-1), axis=-1) < count


def heads_in_layers(random: Random, tables: int) -> tuple[float, ...]:
    truth = _top(HEAD_SCORES.ravel(), 20)[: 6 * 8].sum() / 20
    return truth, *share_in_layers(_ranking(HEAD_SCORES, random, tables), 20, range(6))[1:]


def heads_in_common(random: Random, tables: int) -> tuple[float, ...]:
    truth = (_top(HEAD_SCORES.ravel(), 20) & _top(OTHER_SCORES.ravel(), 20)).sum() / 20
    found = overlap(_ranking(HEAD_SCORES, random, tables), _ranking(OTHER_SCORES, random, tables), 20)
    return truth, *stored_interval(xr.Dataset(found), "overlap")[1:]


def _routed(shares: np.ndarray, random: Random, tables: int) -> np.ndarray:
    """Draw each table's shares of the experts, scattered around the true ones."""
    drawn = random.gamma(30 * shares, size=(tables, *shares.shape))
    return drawn / drawn.sum(-1, keepdims=True)


def expert_entropy(random: Random, tables: int) -> tuple[float, ...]:
    shares = labelled(_routed(EXPERT_SHARES[0, 0], random, tables), "expert")
    return stats.entropy(EXPERT_SHARES[0, 0]), *drawn_interval(entropy(drawn_means(shares), "expert"), tables)[1:]


def experts_in_common(random: Random, tables: int) -> tuple[float, ...]:
    true = np.stack([EXPERT_SHARES[0], EXPERT_SHARES.mean(0)])
    shares = labelled(_routed(true, random, tables), "task", "layer", "expert")
    draws = most_used(drawn_means(shares), 8).to_numpy().prod(1).sum(-1).mean(-1)
    return _top(true, 8).all(0).sum(-1).mean() / 8, *overlap_interval(draws / 8, tables, 8)[1:]


def depth(random: Random, tables: int) -> tuple[float, ...]:
    """Find the first layer at which a mean curve passes a half, where each table's curve rises at its own depth."""
    curves = stats.norm.cdf(np.arange(32) - random.normal(20.3, 3, (tables, 1)))
    return 21, *drawn_interval((drawn_means(labelled(curves, "layer")) > 0.5).argmax("layer"), tables, step=1)[1:]


def area_under_roc(random: Random, tables: int) -> tuple[float, ...]:
    wrong = np.arange(tables) < round(0.3 * tables)
    return stats.norm.cdf(1), *auroc(labelled(random.normal(2**0.5 * wrong)), labelled(wrong))[1:]


STATISTICS = {
    "share of the top heads in some layers": heads_in_layers,
    "overlap of two rankings": heads_in_common,
    "entropy of experts": expert_entropy,
    "overlap of experts": experts_in_common,
    "effective depth": depth,
    "AUROC": area_under_roc,
}


def simulate(statistic: Callable[[Random, int], tuple[float, ...]], tables: int, studies: int) -> tuple[float, float]:
    random = np.random.default_rng(tables)
    truth, low, high = np.array([statistic(random, tables) for _ in range(studies)]).T
    return score(truth[0], low, high)


def _row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _heading(*titles: str) -> None:
    _row(*titles, *(f"{tables} tables" for tables in SIZES))
    _row(*["---"] * (len(titles) + len(SIZES)))


def _entry(method: Callable[[Sample], tuple[np.ndarray, np.ndarray]], drawn: list[Sample]) -> str:
    coverage, width = np.array([score(sample.truth, *method(sample)) for sample in drawn]).T
    return f"{100 * coverage.min():.1f} ({width.mean():.2f})"


def main() -> None:
    _heading("Values", "Interval")
    for name, cases in (MEANS | BEYOND_THE_PROMISE).items():
        drawn = [samples(cases, tables, 10_000) for tables in SIZES]
        _row(name, "cellmech", *(_entry(ours, own) for own in drawn))
        _row("", "Wilson" if name == "right or wrong" else "Student", *(_entry(textbook, own) for own in drawn))
    print()
    _heading("Statistic")
    for name, statistic in STATISTICS.items():
        found = [simulate(statistic, tables, 400) for tables in SIZES]
        _row(name, *(f"{100 * coverage:.1f} ({width:.2f})" for coverage, width in found))


if __name__ == "__main__":
    main()
