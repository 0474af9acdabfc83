"""Regression from running sums, so that memory does not grow with the data."""

from collections import defaultdict

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor


def _doubled(features: Tensor) -> Tensor:
    """Return the features in float64, on the CPU if they are on MPS, which has no such dtype."""
    return (features.cpu() if features.is_mps else features).double()


class RidgeSums:
    """These sums serve many ridge regressions with unpenalised intercepts: one for each group of features, on shared
    targets.
    """

    def __init__(self) -> None:
        self.count = 0

    def update(self, features: Float[Tensor, "group sample feature"], targets: Float[Tensor, "sample target"]) -> None:
        x = _doubled(features)
        y = targets.to(x)
        if not self.count:
            groups, _, width = x.shape
            self.x, self.y = x.new_zeros(groups, width), y.new_zeros(y.shape[1])
            self.xx, self.xy = x.new_zeros(groups, width, width), x.new_zeros(groups, width, y.shape[1])
        self.count += len(y)
        self.x += x.sum(1)
        self.y += y.sum(0)
        self.xx.baddbmm_(x.mT, x)
        self.xy += x.mT @ y

    def solve(self, penalty: float) -> Float[Tensor, "group feature+1 target"]:
        """Return the coefficients, with the intercept as the last feature's."""
        mean_y, solutions = self.y / self.count, []
        for total, xx, xy in zip(self.x, self.xx, self.xy, strict=True):
            covariance = xx - torch.outer(total, total / self.count)
            covariance.diagonal().add_(penalty)
            slopes = torch.linalg.solve(covariance, xy - torch.outer(total, mean_y))
            solutions.append(torch.cat([slopes, (mean_y - total / self.count @ slopes)[None]]))
        return torch.stack(solutions)


def predict(
    coefficients: Float[Tensor, "group feature+1 target"], features: Float[Tensor, "group sample feature"]
) -> Float[np.ndarray, "group sample target"]:
    features = _doubled(features)
    coefficients = coefficients.to(features)
    return (features @ coefficients[:, :-1] + coefficients[:, -1:]).cpu().numpy()


class MeansByKey:
    """These means are the best predictor that sees one whole number and nothing else."""

    def __init__(self) -> None:
        self._sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(1))

    def update(self, keys: Int[np.ndarray, " sample"], targets: Float[np.ndarray, "sample target"]) -> None:
        for key, target in zip(keys.tolist(), targets, strict=True):
            self._sums[key] = self._sums[key] + np.r_[1, target]

    def solve(self) -> Float[np.ndarray, "key 1+target"]:
        """Return each key, and then its mean targets."""
        return np.array([np.r_[key, sums[1:] / sums[0]] for key, sums in sorted(self._sums.items())])


def look_up(
    means: Float[np.ndarray, "key 1+target"], keys: Int[np.ndarray, " sample"]
) -> Float[np.ndarray, "sample target"]:
    """Predict each key's mean targets. Keys that were never seen are interpolated."""
    return np.stack([np.interp(keys, means[:, 0], column) for column in means[:, 1:].T], axis=1)
