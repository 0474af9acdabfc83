import json

import pytest
import tiny

from cellmech.engine.readouts import contributions
from cellmech.study import checkup

bridge_only = pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load these")


@pytest.fixture
def check(command, monkeypatch):
    monkeypatch.setattr(checkup, "LOOKUPS", 2)

    def run(model, status=0):
        code, out, _ = command("check", model, "--format", "json", "--dtype", "float32")
        assert code == status
        return json.loads(out)

    return run


def statuses(report):
    return [found["status"] for found in report["readouts"].values()]


@pytest.mark.slow
def test_a_reference_model_is_packed_right_and_accurate(check):
    report = check("reference:counting")
    assert report["format_version"] == 1 and report["failed"] == {} and report["engine"]["name"] == "packed"
    assert statuses(report) == ["right"] * 4 + ["not applicable"]
    assert set(report["not_applicable"]) == {"table-experts", "expert-rerouting"}
    assert report["accuracy"]["right"] == report["accuracy"]["asked"] > 0
    text = checkup.checkup_text(report)
    assert "reference:counting" in text and f"torch {report['machine']['versions']['torch']}" in text


def test_a_refused_readout_takes_its_steps_with_it(check, folder_of, monkeypatch):
    monkeypatch.setattr(contributions, "output_bias", lambda adapter, layer: 0.0)
    report = check(folder_of("gpt2"))
    found, absent = report["readouts"]["contribution"], report["not_applicable"]
    assert found["status"] == "refused" and found["error"] > found["tolerance"]
    assert absent["table-heads"] == absent["retrieval-overlap"] == found["reason"]
    assert "RoPE" in absent["coordinate-heads"] and "attention-dynamics" not in absent


@pytest.mark.slow
def test_a_part_that_fails_is_told_and_the_others_are_printed(command, folder_of, monkeypatch):
    monkeypatch.setattr(checkup, "measure_accuracy", lambda *given: {}["outcome"])
    status, out, err = command("check", folder_of("llama"))
    assert status == 1 and "failed: KeyError: 'outcome'" in out and "packed (fast)" in out
    assert not any("Traceback" in line for line in err)


def test_a_mistake_is_one_line(command, tmp_path):
    for arguments in ([tmp_path], [tmp_path, "--format", "xml"]):
        status, out, err = command("check", *arguments)
        assert (status, out, len(err)) == (1, "", 1)


@pytest.mark.slow
@bridge_only
def test_a_hybrid_keeps_the_steps_that_need_no_heads(check, folder_of):
    report = check(folder_of("lfm2"))
    assert report["engine"]["name"] == "plain" and statuses(report) == ["right"] + ["not applicable"] * 4
    absent = report["not_applicable"].keys()
    assert {"mover-heads", "mover-bands", "row-ablation", "row-index-heads", "table-masking", "row-circuit"} <= absent
    assert not {"accuracy", "binding", "stages-column-swap", "column-mechanism", "effective-depth"} & absent
