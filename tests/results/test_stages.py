import numpy as np
import xarray as xr
from support.results import PROVENANCE, labelled

import cellmech as cm
from cellmech.results.intervals import estimate


def swap_map(cells, headers):
    effect = np.stack([np.array(part) / 2 for part in (headers, headers, cells, cells)], axis=-1)
    variables = estimate("effect", labelled([effect] * 3, layer=range(8), region=[2, 4, 8, 10]))
    settings = {"change": "column", "protocol": "swap"}
    return cm.Result(
        "regions", xr.Dataset(variables | {"weight": labelled([1.0] * 3)}), PROVENANCE | {"settings": settings}
    )


def test_stages_by_rule():
    headers = [1, 1, 0.9, 0.6, 0.1, 0, 0, 0]
    assert cm.find_stages(swap_map([0, 0.5, 0, 0.5, 0.8, 0.4, 0.3, 0], headers)) == (range(4), range(4, 6), range(6, 8))
    assert cm.find_stages(swap_map([0, 0, 0, 0, 0, 0.08, 0, 0], headers)) is None
