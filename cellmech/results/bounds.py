"""The formulas behind the 95% intervals. `benchmarks/coverage.py` measures how often they cover the truth."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import betainc, ndtri, stdtrit

Cells = Float[np.ndarray, "*cell"]
ByTable = Float[np.ndarray, "table cell"]

TAIL = 0.025
NORMAL = float(ndtri(1 - TAIL))

# A few tables understate their own spread, their skew, and the pull of heavy tables. These three allowances are
# set by simulation, and each fades as the tables grow in number.
SPREAD_ALLOWANCE = 0.5
SKEW_ALLOWANCE = 1.5
PULL_ALLOWANCE = 8.0

# How far a count is itself part of the binomial's tail. The exact interval takes 1, and is needlessly wide. The
# mid-p interval takes a half, and at some rates covers under 92%.
OWN_COUNT = 0.6


def student(tables: Cells | float) -> Cells:
    """Return how many standard errors Student's interval reaches, on this many tables."""
    return stdtrit(np.maximum(tables, 2) - 1, 1 - TAIL)


def reach(tables: Cells | float) -> Cells:
    """Return how many standard errors our interval reaches, before it allows for skew."""
    return student(tables) * (1 + SPREAD_ALLOWANCE / tables)


def effective_count(weights: ByTable) -> Cells:
    """Count the equal weights that would average as well as these do (Kish's effective size)."""
    return weights.sum(0) ** 2 / (weights**2).sum(0)


def jackknife(totals: ByTable, weights: ByTable) -> tuple[Cells, Cells]:
    """Return a weighted mean's standard error and the skew of its distribution, from leaving out each table."""
    tables, weight = (weights != 0).sum(0), weights.sum(0)
    change = (totals - weights * (totals.sum(0) / weight)) / (weight - weights)
    centred = np.where(weights != 0, change - change.sum(0) / tables, 0)
    squares = centred**2
    skew = (squares * centred).sum(0) / squares.sum(0) ** 1.5 * np.sqrt(tables * (tables - 1)) / (tables - 2)
    error = np.sqrt((change**2).sum(0) * (tables - 1) / tables)
    return error, np.where((tables > 2) & np.isfinite(skew), skew, 0)


def mean_bounds(totals: ByTable, weights: ByTable) -> tuple[Cells, Cells]:
    """Bound a weighted mean, given each table's weight and the weighted total of its values.

    This is Student's interval, lengthened on the side of the values' skew (by a Cornish-Fisher term) and on the side
    to which the weights pull the mean. Those are the sides on which the tables not yet seen tend to lie.
    """
    tables, mean = (weights != 0).sum(0), totals.sum(0) / weights.sum(0)
    error, skew = jackknife(totals, weights)
    radius = error * reach(effective_count(weights))
    for_skew = SKEW_ALLOWANCE * error * skew * (2 * student(tables) ** 2 + 1) / 6
    unweighted = np.where(weights != 0, totals / weights, 0).sum(0) / tables
    for_pull = PULL_ALLOWANCE * (mean - unweighted) / tables
    low = mean - radius + np.minimum(for_skew, 0) + np.minimum(for_pull, 0)
    high = mean + radius + np.maximum(for_skew, 0) + np.maximum(for_pull, 0)
    return low, high


def _lowest(plausible: Callable[[Cells], np.ndarray], measured: Cells) -> Cells:
    """Find the lowest plausible value between 0 and each measured one, by bisection."""
    low, high = np.zeros_like(measured), measured
    for _ in range(30):
        middle = (low + high) / 2
        inside = plausible(middle)
        low, high = np.where(inside, low, middle), np.where(inside, middle, high)
    return low


def lowest_share(share: Cells, trials: Cells) -> Cells:
    """Return the lower binomial bound of a share. The counts need not be whole."""
    # Thousands of heads have only a few different counts between them.
    (share, trials), back = np.unique(np.round([share, trials], 12), axis=1, return_inverse=True)
    right, wrong = np.maximum(share * trials, 1e-12), np.maximum((1 - share) * trials, 1e-12)

    def plausible(rate: Cells) -> np.ndarray:
        as_many, more = betainc(right, wrong + 1, rate), betainc(right + 1, wrong, rate)
        return more + OWN_COUNT * (as_many - more) > TAIL

    return _lowest(plausible, share)[back.ravel()]


def highest_share(share: Cells, trials: Cells) -> Cells:
    """Return the upper binomial bound of a share."""
    return 1 - lowest_share(1 - share, trials)


def lowest_difference(gained: Cells, lost: Cells, trials: Cells) -> Cells:
    """Return the lower bound of the share of pairs that gained, less the share that lost.

    The share that gained is independent of the share of the rest that lost, so on many trials their errors add in
    squares. On five they must add in full to keep the coverage. Where every pair gained, this is a share's bound.
    """
    rest = np.maximum(1 - gained, 0)
    lost_of_rest = np.clip(lost / np.maximum(rest, 1e-12), 0, 1)
    fewer_gains = (1 + lost_of_rest) * abs(gained - lowest_share(gained, trials))
    more_losses = rest * abs(highest_share(lost_of_rest, rest * trials) - lost_of_rest)
    power = np.maximum(2 - 5 / trials, 1)
    return np.maximum(gained - lost - (fewer_gains**power + more_losses**power) ** (1 / power), -1)


def lowest_auroc(area: float, positives: int, negatives: int) -> float:
    """Return the lower bound of an AUROC by Newcombe's score method, which is not fooled by a perfect sample."""

    def plausible(true: Cells) -> np.ndarray:
        overlap = (1 - true) / (2 - true) + true / (1 + true)
        variance = true * (1 - true) * (1 + ((positives + negatives) / 2 - 1) * overlap) / (positives * negatives)
        return area - true < NORMAL * np.sqrt(variance)

    return float(_lowest(plausible, np.array(area)))
