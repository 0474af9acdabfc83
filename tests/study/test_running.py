import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import xarray as xr
from filelock import FileLock

import cellmech as cm
from cellmech.engine.packing import packed
from cellmech.study.plan import STEPS

STAFF = Path(__file__).parents[2] / "data" / "samples" / "staff.csv"


@pytest.fixture
def tokens_run(monkeypatch):
    counts, run = [], packed.PackedPass.run
    monkeypatch.setattr(packed.PackedPass, "run", lambda self: (counts.append(sum(map(len, self.branches))), run(self)))
    return counts


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_study_resumes_extends_and_shares_its_passes(study, tmp_path, tokens_run):
    assert study("--only", "accuracy")[0] == 0
    alone = sum(tokens_run)
    tokens_run.clear()
    assert study("--only", "binding,alignment", out=tmp_path / "shared")[0] == 0
    assert sum(tokens_run) == alone + 64  # The check of the attention readout reads 64 tokens.

    def extra_tokens(*more):
        tokens_run.clear()
        assert study("--only", "mover-heads", *more)[0] == 0
        return sum(tokens_run)

    first, again, extended = extra_tokens(), extra_tokens(), extra_tokens("--tables", 8)
    assert again < 400 + 64 and again < extended < first + alone
    next((tmp_path / "run" / "records" / "heads").iterdir()).write_bytes(b"PK cut short")
    extra_tokens("--tables", 8)
    study("--only", "mover-heads", "--tables", 8, out=tmp_path / "unbroken")
    resumed, unbroken = (cm.load_run(tmp_path / name)["mover-heads"].data for name in ("run", "unbroken"))
    xr.testing.assert_allclose(resumed, unbroken, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_runs_that_overflow_memory_are_read_back_from_disk(study, tmp_path, tokens_run, monkeypatch, dtype):
    def work(name):
        tokens_run.clear()
        options = "--only", "binding,mover-heads", "--dtype", dtype, "--device", "cpu"
        assert study(*options, out=tmp_path / name)[0] == 0
        return sum(tokens_run), cm.load_run(tmp_path / name)["mover-heads"].data

    in_memory, expected = work("memory")
    monkeypatch.setattr("cellmech.engine.keeping.BESIDE_DISK", 1)
    on_disk, found = work("disk")
    xr.testing.assert_equal(found, expected)
    monkeypatch.setattr("cellmech.engine.keeping.TemporaryFile", lambda dir: Path("/dev/full").open("r+b"))  # noqa: SIM115
    assert in_memory == on_disk < work("full")[0]


def test_bad_input_is_one_line_and_leaves_results_alone(study, folder_of, tmp_path):
    model = shutil.copytree(folder_of("llama"), tmp_path / "model")
    study("--only", "accuracy", model=model)
    before = contents(tmp_path / "run")
    (tmp_path / "file").touch()
    (tmp_path / "heads.csv").write_text("layer,head\n7,0\n")
    short = folder_of("gpt2", max_position_embeddings=64)
    for message, more, options in [
        ("different study (its seed is 0, not 1)", ["--seed", 1], {}),
        ("different study (its model", [], {"model": folder_of("qwen2")}),
        ("different study (its dtype", ["--dtype", "bfloat16"], {}),
        ("Cannot write", [], {"out": tmp_path / "file" / "run", "model": tmp_path / "never loaded"}),
        ("no config.json", [], {"out": tmp_path / "new", "model": tmp_path}),
        ("context of 64 tokens", [], {"out": tmp_path / "new", "model": short}),
        ("no analysis 'stage'", ["--only", "stage"], {}),
        ("no layer 3", ["--stage-two", "2-3"], {}),
        ("top 13 of 12", ["--top", 13], {}),
        ("no layer 7", ["--heads", tmp_path / "heads.csv"], {}),
        ("--rows takes", ["--rows", "many"], {}),
        ("--tables", ["--tables", 0], {}),
        ("of 6 tables", ["--tables", 3], {}),
    ]:
        status, out, err = study(*more, **{"model": model} | options)
        errors = [line for line in err if "Loading" not in line]
        assert status and not out and len(errors) == 1 and message in errors[0], (message, err)
    with FileLock(tmp_path / "run" / ".lock"):
        assert "Another study is running" in study("--only", "accuracy", model=model)[2][-1]
    for changed in (tiny.build("llama", seed=1), tiny.build("llama", rms_norm_eps=0.01)):
        tiny.save(changed, model)
        assert "its checksum" in study(model=model)[2][-1]
    assert contents(tmp_path / "run") == before


def test_remembered_options_can_be_taken_back(study, tmp_path, monkeypatch):
    def settings(*more):
        assert study("--only", "accuracy", *more)[0] == 0
        stored = cm.load_run(tmp_path / "run").manifest["settings"]
        return stored["stage_two"], bool(stored["heads"]), len(stored["benchmarks"])

    (tmp_path / "heads.csv").write_text("layer,head\n1,0\n")
    (data := tmp_path / "grade_school_math" / "data").mkdir(parents=True)
    (data / "test.jsonl").write_text(json.dumps({"question": "1 + 1?", "answer": "#### 2"}) + "\n")
    given = "--stage-two", "1-1", "--heads", tmp_path / "heads.csv", "--benchmark", f"gsm8k={tmp_path}"
    assert settings(*given) == settings() == ([1, 1], True, 1)
    (tmp_path / "heads.csv").unlink()
    assert settings("--stage-two", "none", "--heads", "none", "--benchmark", "none") == (None, False, 0)
    with monkeypatch.context() as patch:
        patch.setitem(STEPS, "accuracy", replace(STEPS["accuracy"], run=lambda context: 1 / 0))
        assert study("--only", "accuracy", "--tables", 60)[0] == 1
    assert settings("--tables", 6) == (None, False, 0)


def test_nothing_is_built_on_an_analysis_that_failed(study, tmp_path, monkeypatch):
    monkeypatch.setitem(STEPS, "mover-heads", replace(STEPS["mover-heads"], run=lambda context: 1 / 0))
    assert study("--only", "retrieval-overlap,row-circuit", "--questions", 2)[0] == 1
    analyses = cm.load_run(tmp_path / "run").manifest["analyses"]
    for name in ("retrieval-overlap", "row-circuit"):
        assert analyses[name]["status"] == "failed" and "mover-heads failed" in analyses[name]["message"]


def test_a_rerun_never_shows_results_of_other_settings_and_remakes_lost_ones(command, study, folder_of, tmp_path):
    def finished():
        return {name: result.data.sizes["example"] for name, result in cm.load_run(tmp_path / "run").finished()}

    study("--only", "binding")
    study("--only", "row-alignment-heads", "--tables", 7)
    assert finished() == {"accuracy": 14, "row-alignment-heads": 7}
    (tmp_path / "run" / "results" / "row-alignment-heads.nc").unlink()
    model = folder_of("llama", initializer_range=0.3)
    assert (
        command("study", "--model", model, "--out", tmp_path / "run", "--dtype", "float32", "--only", "binding")[0] == 0
    )
    assert finished() == {"accuracy": 14, "binding": 7}


def test_one_failure_loses_nothing_else(study, tmp_path, monkeypatch):
    monkeypatch.setitem(STEPS, "binding", replace(STEPS["binding"], run=lambda context: 1 / 0))
    assert study("--only", "binding,row-alignment-heads")[0] == 1
    assert [name for name, _ in cm.load_run(tmp_path / "run").finished()] == ["accuracy", "row-alignment-heads"]
    assert "failed. ZeroDivisionError" in (tmp_path / "run" / "report.html").read_text()


def test_too_few_tables_or_no_rope_give_no_number(study, folder_of, tmp_path):
    status, _, err = study("--only", "probes-markdown", "--tables", 2)
    assert status == 1 and "Too few tables" in "".join(err)
    assert study("--only", "coordinate-heads", model=folder_of("gpt2"), out=tmp_path / "gpt2")[0] == 0
    assert cm.claims.CLAIMS["rope-makes-the-diagonal"].judge(cm.load_run(tmp_path / "gpt2")).outcome == "not applicable"


def test_a_study_of_your_own_files(study, tmp_path):
    (tmp_path / "gaps.csv").write_text("k,a,b\nx,,\ny,,\n")
    assert study("--from", STAFF, tmp_path / "gaps.csv", "--only", "binding")[0] == 0
    result = cm.load_run(tmp_path / "run")["binding"]
    assert (
        result.data.sizes["example"] == 3 and list(result.excluded.values()) == ["no cell is unique and non-empty"] * 3
    )
    assert "3 of 6 draws were excluded" in (tmp_path / "run" / "report.html").read_text()


def test_an_edited_file_or_a_longer_map_outdates_what_was_built_on_it(study, tmp_path):
    def finished(name):
        return [name for name, _ in cm.load_run(tmp_path / name).finished()]

    own = Path(shutil.copy(STAFF, tmp_path))
    study("--from", own, "--only", "binding")
    own.write_text(own.read_text().replace("Chen", "Chan"))
    assert study("--from", own, "--only", "accuracy")[0] == 0 and finished("run") == ["accuracy"]
    options = ["--tables", 12, "--stage-two", "1-1", "--only"]
    study("--swap-pairs", 5, *options, "steering", out=tmp_path / "maps")
    assert "steering" in finished("maps")
    study("--swap-pairs", 12, *options, "stages-column-swap", out=tmp_path / "maps")
    assert {"stages-column-swap", "steering-vectors"} <= set(finished("maps")) and "steering" not in finished("maps")


def test_the_split_is_even_and_stored_and_a_table_keeps_its_side_as_the_study_grows(study, tmp_path):
    assert study("--only", "row-alignment-heads")[0] == 0
    small = cm.load_run(tmp_path / "run").manifest["split"]
    assert study("--only", "row-ablation", "--tables", 11)[0] == 0
    run = cm.load_run(tmp_path / "run")
    grown = run.manifest["split"]
    assert [len(split[side]) for split in (small, grown) for side in ("choosing", "testing")] == [3, 3, 6, 5]
    assert grown["choosing"][:3] == small["choosing"] and grown["testing"][:3] == small["testing"]
    assert run.chosen("row-alignment-heads").tables == set(grown["choosing"])
    assert set(run["row-ablation"].data["table"].values) == set(grown["testing"])
