import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from cellmech.analyses.lookups.regression import RidgeSums, predict


@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([0.1, 1.0, 30.0]))
def test_running_sums_equal_scikit_learn_and_do_not_grow(seed, pieces, penalty):
    random = np.random.default_rng(seed)
    x, y = random.normal(50, 1, (2, 40, 6)), random.normal(3, 1, (40, 2))
    sums = RidgeSums()
    for rows in np.array_split(np.arange(40), pieces):
        sums.update(torch.tensor(x[:, rows]), torch.tensor(y[rows]))
    found = predict(sums.solve(penalty), torch.tensor(x))
    np.testing.assert_allclose(found, [Ridge(penalty).fit(group, y).predict(group) for group in x], atol=1e-7)
    assert sums.xx.shape == (2, 6, 6)
