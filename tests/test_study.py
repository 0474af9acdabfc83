import csv
import io
import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import xarray as xr
from filelock import FileLock

import cellmech as cm
from cellmech.cli.heads import RANKINGS
from cellmech.engine.backends.models import checksum
from cellmech.engine.packing import packed
from cellmech.study.plan import STEPS, plan
from cellmech.study.settings import settings_for

STAFF = Path(__file__).parent.parent / "data" / "samples" / "staff.csv"


@pytest.fixture
def study(command, folder_of, tmp_path):
    def run(*more, model=None, out=None):
        model = model or folder_of("llama", initializer_range=0.3)
        return command(
            "study", "--model", model, "--out", out or tmp_path / "run", "--dtype", "float32", "--tables", 6, *more
        )

    return run


@pytest.fixture
def tokens_run(monkeypatch):
    counts, run = [], packed.PackedPass.run
    monkeypatch.setattr(packed.PackedPass, "run", lambda self: (counts.append(sum(map(len, self.branches))), run(self)))
    return counts


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_analysis_finishes_and_draws(random_study):
    run = cm.load_run(random_study)
    wanted = {step.name for step in plan(settings_for("quick"))}
    assert set(run.manifest["analyses"]) == wanted
    assert all(entry["status"] in ("done", "not applicable") for entry in run.manifest["analyses"].values())
    for name, result in run.finished():
        assert all(figure.data for figure in result.figures().values()) and len(result.to_frame()), name
        assert result.provenance["engine"] == "packed" and result.provenance["versions"]["torch"]
    page = (random_study / "report.html").read_text()
    assert "Thinned to the focal regions, every second layer, 12 pairs" in page and "zero by causality" in page
    assert page.index("not shown to do the task") < page.index('id="verdicts"') and len(page) < 15e6


def test_steps_come_after_what_they_need():
    order = list(STEPS)
    assert all(order.index(need) < order.index(step.name) for step in STEPS.values() for need in step.needs)
    assert [step.name for step in plan(settings_for(), ["steering"])] == [
        "accuracy",
        "stages-column-swap",
        "steering-vectors",
        "steering",
    ]
    paper = settings_for("paper")
    assert (paper.tables, paper.rows, paper.columns, paper.swap_pairs) == (500, (4, 20), (4, 20), None)


def test_heads_are_tested_on_other_tables_than_chose_them(random_study):
    run = cm.load_run(random_study)
    for ranking, test in [("row-alignment-heads", "row-ablation"), ("column-index-heads", "column-index-patching")]:
        assert not run.chosen(ranking).tables & set(run[test].data["table"].values)
    assert run["row-ablation"].settings["heads"] == [list(head) for head in run.chosen("row-alignment-heads").top(6)]
    assert not set(run["steering-vectors"].data["table"].values) & set(run["steering"].data["table"].values)


@pytest.mark.parametrize("several", [False, True])
def test_the_report_draws_offline(random_study, open_page, command, tmp_path, several):
    folders = [random_study, *([shutil.copytree(random_study, tmp_path / "<b>other")] if several else [])]
    assert command("report", *folders, "--out", tmp_path / "page.html")[0] == 0
    page, errors, requests = open_page(tmp_path / "page.html")
    figures = page.locator(".plotly-graph-div").count()
    page.wait_for_function(f"document.querySelectorAll('.js-plotly-plot .main-svg:first-child').length == {figures}")
    assert figures >= (5 if several else 50) and errors == requests == []
    if several:
        drawn = page.locator(".js-plotly-plot").evaluate_all(
            "plots => plots.flatMap(plot => plot._fullData.map(line => [...line.y ?? []]))"
        )
        ratio = cm.load_run(random_study)["attention-dynamics"].data["ratio"].sel(segment="table").values
        assert sum(line == pytest.approx(ratio.tolist(), abs=1e-3) for line in drawn) == 2
    assert page.locator("h2").first.inner_text() == "Verdicts" and page.locator("h1 b").count() == 0
    page.close()


def test_a_study_resumes_extends_and_shares_its_passes(study, tmp_path, tokens_run):
    assert study("--only", "accuracy")[0] == 0
    alone = sum(tokens_run)
    tokens_run.clear()
    assert study("--only", "binding,alignment", out=tmp_path / "shared")[0] == 0
    assert sum(tokens_run) == alone

    def extra_tokens(*more):
        tokens_run.clear()
        assert study("--only", "mover-heads", *more)[0] == 0
        return sum(tokens_run)

    first, again, extended = extra_tokens(), extra_tokens(), extra_tokens("--tables", 8)
    assert again < 400 and again < extended < first + alone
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
    monkeypatch.setattr("cellmech.study.worker.BESIDE_DISK", 1)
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


def test_any_one_weight_or_rule_of_the_tokenizer_changes_the_checksum(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("llama"), tmp_path / "model")
    model, choose = cm.load_model(folder), random.Random(0).randrange
    sums = [checksum(model)]
    model.tokenizer(["a", "b c"], padding=True, truncation=True, max_length=2)
    assert checksum(model) == checksum(cm.load_model(folder)) == sums[0]
    for weight in model.parameters():
        weight.data[tuple(choose(size) for size in weight.shape)] += 1e-3
        sums.append(checksum(model))
    rules = json.loads((folder / "tokenizer.json").read_text())
    rules["model"]["merges"].pop()
    (folder / "tokenizer.json").write_text(json.dumps(rules))
    sums.append(checksum(cm.load_model(folder)))
    assert len(set(sums)) == len(sums)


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
        assert analyses[name]["status"] == "skipped" and "mover-heads failed" in analyses[name]["message"]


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


@pytest.mark.parametrize("by", RANKINGS)
def test_each_ranking_prints_with_intervals_and_stability(command, random_study, by):
    status, out, err = command("heads", "--run", random_study, "--by", by, "--top", 4, "--format", "json")
    rows, ranking = json.loads(out), cm.load_run(random_study)[f"{by}-heads"]
    assert status == 0 and [(row["layer"], row["head"]) for row in rows] == ranking.top(4)
    assert all(row["low"] <= row["score"] <= row["high"] for row in rows)
    # A random model copies no needle, so its retrieval heads tie.
    assert ("4 of the top 4 score 0" if by == "retrieval" else "of the top 4 are the same") in err[-1]


@pytest.mark.parametrize("format", ["csv", "json", "nc"])
def test_a_printed_ranking_feeds_ablation(command, study, folder_of, tmp_path, format):
    model, saved = folder_of("llama", initializer_range=0.3), tmp_path / f"heads.{format}"
    options = ["--out", saved, "--format", "csv"] if format == "nc" else ["--format", format]
    out = command("heads", "--model", model, "--by", "row-alignment", "--tables", 4, "--top", 3, *options)[1]
    rows = json.loads(out) if format == "json" else list(csv.DictReader(io.StringIO(out)))
    if format != "nc":
        saved.write_text(out)
    assert study("--heads", saved, "--only", "given-ablation", "--tables", 2)[0] == 0
    assert cm.load_run(tmp_path / "run")["given-ablation"].settings["heads"] == [
        [int(r["layer"]), int(r["head"])] for r in rows
    ]
    assert "other weights" in study("--heads", saved, model=folder_of("llama", seed=1), out=tmp_path / "other")[2][-1]


def test_claims_print_without_a_model(random_study):
    code = "import sys; from cellmech.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code, "claims", random_study, "--format", "json"], capture_output=True, check=True
    )
    verdicts = {verdict["name"]: verdict for verdict in json.loads(done.stdout)}
    assert set(verdicts) == set(cm.claims.CLAIMS)
    assert set(verdicts["columns-draw-a-sawtooth"]["checks"][0]) == {"label", "value", "low", "high", "above"}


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
    study("--swap-pairs", 5, *options, "steering-vectors", out=tmp_path / "maps")
    assert "steering-vectors" in finished("maps")
    study("--swap-pairs", 12, *options, "stages-column-swap", out=tmp_path / "maps")
    assert finished("maps") == ["accuracy", "stages-column-swap"]


def test_table_shows_how_a_file_is_read(command, tmp_path):
    (tmp_path / "t.CSV").write_bytes(b"\xef\xbb\xbfid;n\r\n007;1e3\r\n008;NA\r\n")
    assert json.loads(command("table", tmp_path / "t.CSV", "--to", "json")[1]) == {
        "header": ["id", "n"],
        "rows": [["007", "1e3"], ["008", "NA"]],
    }


def test_help_and_import_load_nothing_heavy():
    code = "import sys, cellmech.pytest_plugin, cellmech.cli as cli; cli.main(['study', '--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split()
    assert "--preset" in loaded and not {"torch", "numpy", "xarray", "plotly", "pandas"} & set(loaded)
