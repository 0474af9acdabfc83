import numpy as np

from cellmech.results.records import RecordStore


def test_a_truncated_record_reads_as_absent(tmp_path):
    store = RecordStore(tmp_path)
    store.put("a", "k", {"x": np.arange(99)})
    assert store.get("a", "k")["x"].sum() == 4851
    assert RecordStore(tmp_path, "another model").get("a", "k") is None
    (file,) = (tmp_path / "a").iterdir()
    file.write_bytes(file.read_bytes()[:300])
    assert store.get("a", "k") is None
