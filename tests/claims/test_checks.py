import numpy as np
import pytest

from cellmech.claims.checks import Check, combine
from cellmech.results.intervals import Interval


@pytest.mark.parametrize(
    ("low", "high", "above", "below"),
    [
        (0.6, 0.9, "holds", "fails"),
        (0.4, 0.9, "inconclusive", "inconclusive"),
        (0.1, 0.4, "fails", "holds"),
        (0.5, 0.5, "fails", "fails"),
        (np.nan, np.nan, "inconclusive", "inconclusive"),
    ],
)
def test_only_an_interval_clear_of_the_threshold_decides(low, high, above, below):
    checks = [Check("x", Interval(0.5, low, high), side, 0.5) for side in ("above", "below")]
    assert [check.outcome for check in checks] == [above, below]
    assert combine(checks) == ("fails" if "fails" in (above, below) else "inconclusive")
    assert combine([]) == "inconclusive"
