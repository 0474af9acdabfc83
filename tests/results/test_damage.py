"""Files that a disk or a person has damaged are noticed, and never read as other numbers."""

import json
import random
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support.results import ranking

import cellmech as cm
from cellmech.results.records import RecordStore


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def test_a_record_with_any_one_bit_flipped_is_whole_or_absent(tmp_path):
    store, record = RecordStore(tmp_path), {"x": np.arange(19, dtype=np.int8), "y": np.float32(2)}
    store.put("a", "k", record)
    (file,) = (tmp_path / "a").iterdir()
    content, absent = file.read_bytes(), 0
    for bit in random.Random(0).sample(range(8 * len(content)), 1500):
        file.write_bytes(flipped(content, bit))
        if (found := store.get("a", "k")) is None:
            absent += 1
        else:
            np.testing.assert_equal(found, record)
    assert absent > 750


def test_a_record_in_anothers_place_is_absent(tmp_path):
    store = RecordStore(tmp_path)
    store.put("a", "one", {"x": 1})
    store.put("a", "two", {"x": 2})
    first, second = (tmp_path / "a").iterdir()
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)
    assert store.get("a", "one") is store.get("a", "two") is None


def test_a_result_with_a_stretch_of_zeros_is_whole_or_refused(tmp_path):
    result, path = ranking(np.random.default_rng(0).normal(size=(200, 2, 2))), tmp_path / "r.nc"
    result.save(path)
    content, refused = path.read_bytes(), 0
    for start in range(len(content) - 4096, 0, -1500):
        path.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
        try:
            xr.testing.assert_identical(cm.load_result(path).data, result.data)
        except cm.CellmechError as error:
            refused += "not a whole" in str(error)
    assert refused > 5


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [("results/accuracy.nc", zero_the_end), ("records/*/*.npz", lambda path: np.savez(path, other=[1]))],
    ids=["result", "records"],
)
def test_a_study_makes_what_is_damaged_again(study, tmp_path, pattern, damage):
    assert study("--only", "accuracy")[0] == 0
    before = cm.load_run(tmp_path / "run")["accuracy"].data
    paths = list((tmp_path / "run").glob(pattern))
    for path in paths:
        damage(path)
    assert paths and study("--only", "accuracy")[0] == 0
    xr.testing.assert_identical(cm.load_run(tmp_path / "run")["accuracy"].data, before)


def keys_in(value, path=()):
    for key, inner in value.items():
        yield (*path, key)
        if isinstance(inner, dict) and (path != ("analyses",) or key == "accuracy"):
            yield from keys_in(inner, (*path, key))


def test_a_manifest_without_any_one_key_is_read_or_gets_one_line(command, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "version-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (path,) = tmp_path.rglob("study.json")
    whole = json.loads(path.read_text())
    whole["analyses"] = {"accuracy": whole["analyses"]["accuracy"]}
    refused = set()
    for *parents, key in keys_in(whole):
        part = manifest = json.loads(json.dumps(whole))
        for parent in parents:
            part = part[parent]
        del part[key]
        path.write_text(json.dumps(manifest))
        status, _, errors = command("report", path.parent)
        if status:
            assert len(errors) == 1 and key in errors[0]
            refused.add(key)
    assert {"model", "settings", "name", "top", "status", "rule"} <= refused
