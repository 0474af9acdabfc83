import numpy as np
import pytest
import xarray as xr

import cellmech as cm
from cellmech.claims.registry import CLAIMS
from cellmech.results.intervals import estimate
from cellmech.results.saved_run import Evidence


@pytest.mark.parametrize(
    ("kept", "random", "outcome"), [(0.9, 0.3, "holds"), (0.5, 0.3, "fails"), (0.9, 0.95, "fails")]
)
def test_the_claim_of_sufficiency_can_hold_and_can_fail(kept, random, outcome):
    names = list("abcdefgh")
    ones = xr.DataArray(np.ones(8), {"example": names, "table": ("example", names)}, "example")
    data = estimate("faithfulness", kept * ones) | estimate("random_faithfulness", random * ones) | {"weight": ones}
    result = cm.Result("faithfulness", xr.Dataset(data), {})
    evidence = Evidence({"row-sufficiency": result, "column-sufficiency": result})
    assert CLAIMS["head-families-are-sufficient"].judge(evidence, gated=False).outcome == outcome
