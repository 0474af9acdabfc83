import numpy as np
import pytest
import xarray as xr
from support.audit_simulation import simulation

from cellmech.analyses.own_table.audit_advice import advise

TOKENS = {"own": 100, "long": 300, "short": 180}


def advice_on(rows=20, **layouts):
    """Each layout is its outcome in the rows that choose, and in the others. A row has three cells."""
    row = np.arange(rows).repeat(3)
    right = np.transpose([np.where(row % 2, testing, choosing) for choosing, testing in layouts.values()])
    axes = {"example": range(len(row)), "layout": list(layouts)}
    right = xr.DataArray(right.astype(float), axes).assign_coords(table=("example", row))
    return advise(right, right["table"] % 2 == 0, "own", TOKENS)


def test_the_gain_is_bounded_by_rows_and_ties_go_to_the_shorter_layout():
    found = advice_on(own=(0, 0), long=(1, 1), short=(1, 1))
    assert (found["status"], found["layout"], found["rows"], found["cells"]) == ("helps", "short", 10, 30)
    # Ten rows that all gain: the binomial tail 0.6 * low ** 10 is 0.025.
    assert found["gain_low"] == pytest.approx((0.025 / 0.6) ** 0.1) and found["token_ratio"] == 1.8


def test_the_rows_that_measure_take_no_part_in_choosing():
    found = advice_on(own=(0, 0), long=(1, 0), short=(0, 1))
    assert (found["status"], found["layout"], found["gain"]) == ("not shown", "long", 0)


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        ("all right", {"own": (1, 1), "long": (1, 1)}),
        ("none ahead", {"own": (0, 0), "long": (0, 1)}),
        ("too few rows", {"rows": 8, "own": (0, 0), "long": (1, 1)}),
        ("nothing to compare", {"own": (0, 0), "long": (np.nan, np.nan)}),
        ("own not asked", {"own": (np.nan, np.nan), "long": (1, 1)}),
    ],
)
def test_no_layout_is_advised_without_evidence(status, arguments):
    assert advice_on(**arguments)["status"] == status


def test_the_luckiest_of_equal_layouts_is_seldom_advised_and_a_better_one_mostly_is():
    assert sum(simulation.advised(0, seed)["status"] == "helps" for seed in range(20)) <= 1
    assert sum(simulation.advised(0.3, seed).get("gain_low", 0) > 0 for seed in range(10)) >= 7
