"""The verdict's rule, on patterns of outcomes that no reference model gives."""

import numpy as np
import pytest
import xarray as xr
from support.results import labelled

from cellmech.results.mechanism import OUTCOMES, name_mechanism

TABLES = 32


def verdict(*layers, bystander=np.nan):
    """Each layer is a list of outcomes, which the tables take in turn."""
    winners = np.array([np.resize(layer, TABLES) for layer in (["unchanged"], *layers, ["answer"])]).T
    numbers = range(winners.shape[1])
    won = labelled((winners[..., None] == OUTCOMES).astype(float), layer=numbers, outcome=OUTCOMES)
    last = xr.Dataset({"share_by_example": won, "unpatched": won.sel(layer=0, drop=True)})
    data = last.expand_dims(site=["last token"]).assign(
        bystander=labelled(np.full(winners.shape, bystander), layer=numbers)
    )
    found = name_mechanism(data, "row", TABLES)
    return found["mechanism"], found["layer"]


def test_the_last_form_of_the_address_decides_despite_a_stray_table():
    assert verdict(["name"], ["position"] * 31 + ["answer"]) == ("position", 2)
    assert verdict(["position"], ["name"] * 31 + ["answer"]) == ("name", 2)
    assert verdict(["name"], ["position", "answer"]) == ("name", 1)


def test_a_layer_that_gives_other_cells_is_passed_over():
    assert verdict(["position"], ["other"]) == ("position", 1)
    assert verdict(["other"]) == ("unclear", 1)


@pytest.mark.parametrize(("bystander", "expected"), [(0, "mixed"), (1 / 3, "unclear")])
def test_a_scrambled_address_is_no_mix(bystander, expected):
    assert verdict(["position", "name", "other"], bystander=bystander)[0] == expected


def test_a_stray_table_or_two_name_nothing():
    assert verdict(["position", "name", *["unchanged"] * 30])[0] == "unclear"
    assert verdict(["position", "position", *["unchanged"] * 30])[0] == "unclear"
