import pytest
import xarray as xr
from support.results import PROVENANCE, ranking

import cellmech as cm
from cellmech.results.heads import movers, share_in_layers


def test_top_among_and_stability():
    result = ranking([[[0, 5], [1, 0]], [[0, 5], [1, 0]], [[0, -4], [9, 0]], [[0, 5], [1, 0]]])
    assert result.top(2) == [(1, 0), (0, 1)] and result.top(1)[0].layer == 1
    assert result.among(["0", "1"]).top(1) == [(0, 1)]
    assert result.stability(1) == 0 and ranking([[[0, 5], [1, 0]]] * 4).stability(2) == 2
    assert share_in_layers(result, 1, range(1, 2)) == (1, 0, 1)
    assert cm.compare_rankings(result, result.among(["0", "1"]), top=1).data["overlap"] == 0
    assert result.to_frame().query("layer == 1 and head == 0")["effect"].item() == 3
    assert not hasattr(cm.Result("other", result.data, PROVENANCE), "top")
    with pytest.raises(cm.CellmechError, match="top 5 of 4"):
        result.top(5)


@pytest.mark.parametrize(("layers", "chance"), [([1, 2], 1 / 8), ([1], 1 / 4)])
def test_rankings_of_different_layers_are_compared_head_by_head(layers, chance):
    first = ranking([[[0, 0], [5, 0]]] * 6)
    other = ranking([[[5, 0], [0, 0]][: len(layers)]] * 6)
    second = cm.Ranking(other.kind, other.data.assign_coords(layer=layers), other.provenance)
    assert first.top(1) == second.top(1) == [(1, 0)]
    found, same = (cm.compare_rankings(first, one, top=1).data for one in (second, first))
    for name in ("overlap", "overlap_low", "active_overlap", "active_overlap_low"):
        assert found[name] == same[name] == 1
    assert found["overlap_chance"] == chance


def test_a_mover_both_moves_and_attends():
    attends = xr.DataArray([[0.9, 0.5], [0.9, 0.9]], dims=["layer", "head"])
    assert movers(ranking([[[0.3, 0.3], [0.9, -0.3]], [[0.3, 0.3], [-0.5, -0.3]]], attends=attends)) == [(0, 0)]
