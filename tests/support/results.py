"""Results made from given numbers."""

import xarray as xr

import cellmech as cm
from cellmech.results.intervals import estimate
from cellmech.results.records import Records

PROVENANCE = {
    "model": {"name": "m", "fingerprint": "f", "layers": 8, "heads": 2},
    **{"settings": {}, "excluded": {"x": "too long"}, "seed": 0, "versions": {}, "engine": "packed", "retargeted": []},
}


def labelled(values, tables=None, **coords):
    ids = [str(index) for index in range(len(values))]
    return Records(ids, list(tables or ids)).array(values, **coords)


def ranking(scores, **more):
    variables = estimate("effect", labelled(scores, layer=range(len(scores[0])), head=range(2)))
    return cm.Ranking("heads", xr.Dataset(variables | more), PROVENANCE | {"ranked_by": "effect"})
