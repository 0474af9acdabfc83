import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import cellmech as cm
from cellmech.results import storage
from cellmech.results.heads import movers, share_in_layers
from cellmech.results.intervals import estimate, interval
from cellmech.results.records import Records, RecordStore
from cellmech.tasks.splits import split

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


def test_the_interval_agrees_with_scipys_bootstrap():
    values = np.random.default_rng(1).exponential(size=60)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=2).confidence_interval
    np.testing.assert_allclose(interval(labelled(values)), [values.mean(), *expected], atol=0.03)


def test_the_table_is_the_unit_and_one_table_has_no_interval():
    values = np.random.default_rng(1).normal(size=12)
    names = [f"{index:02}" for index in range(12)]
    once, repeated = interval(labelled(values, names)), interval(labelled(np.tile(values, 9), names * 9))
    np.testing.assert_allclose(repeated, once)
    assert np.isnan(interval(labelled(values, ["same"] * 12))[1:]).all()


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(0.1, 9), st.booleans()), min_size=2, max_size=9))
def test_weights_give_the_ratio_of_means_and_missing_is_not_zero(rows):
    top, bottom, present = map(np.array, zip(*rows, strict=True))
    found = interval(labelled(np.where(present, top / bottom, np.nan)), labelled(bottom))
    expected = top[present].sum() / bottom[present].sum() if present.any() else np.nan
    np.testing.assert_allclose(found.value, expected, atol=1e-9)
    assert np.isnan(found.low) == (present.sum() < 2)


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


def test_a_mover_both_moves_and_attends():
    attends = xr.DataArray([[0.9, 0.5], [0.9, 0.9]], dims=["layer", "head"])
    assert movers(ranking([[[0.3, 0.3], [0.9, -0.3]], [[0.3, 0.3], [-0.5, -0.3]]], attends=attends)) == [(0, 0)]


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


def test_a_result_survives_saving_and_opens_without_torch(tmp_path):
    result = ranking([[[0, 5], [1, np.nan]]] * 3, note=labelled(["é", "", "=1+1"]), right=labelled([True, False, True]))
    result.save(tmp_path / "new" / "r.nc")
    loaded = cm.load_result(tmp_path / "new" / "r.nc")
    xr.testing.assert_equal(loaded.data, result.data)
    assert (loaded.provenance, loaded.top(1), loaded.measures) == (result.provenance, [(0, 1)], ["effect"])
    assert "application/vnd.plotly.v1+json" in loaded._repr_mimebundle_() and "1 excluded (1: too long)" in repr(loaded)
    code = "import sys, cellmech as cm; cm.load_result(sys.argv[1]).figure(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "new" / "r.nc"], check=True)


def test_damaged_foreign_and_newer_files_are_named(tmp_path, monkeypatch):
    result = ranking([[[0, 5], [1, 0]]] * 2)
    result.save(tmp_path / "cut.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "cut.nc").read_bytes()[:900])
    result.data.to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    with monkeypatch.context() as patch:
        patch.setitem(storage.FORMAT_VERSIONS, "heads", 2)
        result.save(tmp_path / "newer.nc")
    for name, message in [
        ("cut", "not a whole"),
        ("foreign", "not a whole"),
        ("newer", "upgrade"),
        ("absent", "no file"),
    ]:
        with pytest.raises(cm.CellmechError, match=message):
            cm.load_result(tmp_path / f"{name}.nc")


def test_a_new_kind_gets_a_figure_for_free():
    result = cm.Result("mine", xr.Dataset(estimate("x", labelled([[1, 2], [3, 4]], layer=[0, 1]))), PROVENANCE)
    assert list(result.figure().data[0].y) == [2, 3]


def test_a_truncated_record_reads_as_absent(tmp_path):
    store = RecordStore(tmp_path)
    store.put("a", "k", {"x": np.arange(99)})
    assert store.get("a", "k")["x"].sum() == 4851
    assert RecordStore(tmp_path, "another model").get("a", "k") is None
    (file,) = (tmp_path / "a").iterdir()
    file.write_bytes(file.read_bytes()[:300])
    assert store.get("a", "k") is None


def test_a_tables_side_of_a_split_never_changes():
    examples = cm.generate(60, 3, 3)
    first, rest = split(examples + cm.generate(60, 3, 3, task="multi-row"), 0.5)
    assert not {e.table_id for e in first} & {e.table_id for e in rest} and 40 < len(first) < 80
    assert {e.id for e in split(examples[:30], 0.2)[0]} <= {e.id for e in first}
