"""The verdict's rule, on patterns of outcomes that no reference model gives."""

import numpy as np
import pytest
import xarray as xr
from support.results import labelled

from cellmech.results.mechanism import MOVED_OUTCOMES, OUTCOMES, dissenting_finding, name_mechanism

TABLES = 32


def wins(layers, outcomes):
    """Each layer is a list of outcomes, which the tables take in turn."""
    winners = np.array([np.resize(layer, TABLES) for layer in (["unchanged"], *layers, ["answer"])]).T
    return labelled((winners[..., None] == outcomes).astype(float), layer=range(winners.shape[1]), outcome=outcomes)


def first_run(*layers, bystander=np.nan):
    won = wins(layers, OUTCOMES)
    last = xr.Dataset({"share_by_example": won, "unpatched": won.sel(layer=0, drop=True)})
    return last.expand_dims(site=["last token"]).assign(bystander=xr.full_like(won.sum("outcome"), bystander))


def verdict(*layers, bystander=np.nan):
    found = name_mechanism(first_run(*layers, bystander=bystander), "row", TABLES)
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


@pytest.mark.parametrize(("bystander", "expected"), [(0, "a mix of name and meaning"), (1 / 4, "name or by meaning")])
def test_nor_is_it_one_in_the_second_run(bystander, expected):
    moved = wins([["name", "meaning", "meaning", "other"]], MOVED_OUTCOMES).rename(outcome="moved_outcome")
    data = first_run(["name", "name", "name", "other"], bystander=bystander).assign(
        moved_share=moved.mean("example"), moved_share_by_example=moved, moved_unpatched=moved.sel(layer=0, drop=True)
    )
    assert name_mechanism(data, "column", TABLES)["finding"].startswith(f"Columns are found by {expected} (")


def test_a_level_layer_that_names_another_mechanism_is_told_of():
    finding = dissenting_finding(first_run(["name"], ["name"], ["position"]), "row", "position")
    assert finding.startswith("Rows are found by name") and "at layer 1" in finding
    assert dissenting_finding(first_run(["name", "unchanged"], ["position"]), "row", "position") is None


def test_a_stray_table_or_two_name_nothing():
    assert verdict(["position", "name", *["unchanged"] * 30])[0] == "unclear"
    assert verdict(["position", "position", *["unchanged"] * 30])[0] == "unclear"
