import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from support.results import PROVENANCE, labelled, ranking

import cellmech as cm
from cellmech.results import storage
from cellmech.results.intervals import estimate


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
