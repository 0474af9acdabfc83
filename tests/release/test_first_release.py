"""A user's program against the first release, which every later one must run.

`version-1-names.json` lists what that release offered, and `version-1-resumable.tar.xz` holds a tiny model with a
study that it made. Never edit either.
"""

import inspect
import json
import pkgutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.main import get_command

import cellmech as cm
from cellmech.analyses.mapping import Analysis
from cellmech.claims import CLAIMS, above, below
from cellmech.cli import app
from cellmech.figures.registry import VIEWS
from cellmech.results.intervals import estimate
from cellmech.results.stages import find_stages_by_cells
from cellmech.study.plan import STEPS

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = json.loads((FIXTURES / "version-1-names.json").read_text(encoding="utf-8"))
# Defaults that are written otherwise, and mean the same for every released call. Each has a test of its own.
RESTATED_DEFAULTS = {"cellmech:steer": {"alpha": "None"}}
# The steps whose method has been corrected since.
CORRECTED = {
    *("coordinate-heads", "multi-column-interaction", "multi-column-overlap", "steering-vectors", "steering"),
    *("row-ablation", "column-ablation", "multi-row-ablation", "multi-row-overlap"),
    *("row-index-patching", "column-index-patching", "attention-dynamics"),
}
# The steps whose results stand, but whose records lack a measure that a corrected method needs.
EXTENDED = {f"{axis}-index{at}-heads" for axis in ("row", "column") for at in ("", "-cell")}


@pytest.mark.parametrize("name", RELEASED["names"])
def test_every_name_is_still_there(name):
    owner, _, attribute = name.replace(":", ".").rpartition(".")
    assert hasattr(pkgutil.resolve_name(owner), attribute)


@pytest.mark.parametrize("name", [name for name, arguments in RELEASED["names"].items() if arguments])
def test_every_function_takes_the_arguments_that_it_took(name):
    found, released = pkgutil.resolve_name(name), RELEASED["names"][name]
    signature, positional, defaults = inspect.signature(found), released["positional"], released["defaults"]
    every = {parameter: parameter for parameter in positional + released["keyword"]}
    assert signature.bind_partial(*positional).arguments == {parameter: parameter for parameter in positional}
    signature.bind(**every)
    signature.bind(**dict.fromkeys(every.keys() - defaults.keys()))
    now = {parameter: repr(signature.parameters[parameter].default) for parameter in defaults}
    assert now == defaults | RESTATED_DEFAULTS.get(name, {})


def test_vectors_fitted_in_given_layers_steer_at_the_released_alpha(llama):
    vectors = cm.fit_shift_vectors(llama, cm.generate(2, 2, 8, seed=1), [1])
    assert cm.steer(llama, cm.generate(4, 2, 8), vectors, shifts=[-1], alphas=[], compositions=1).settings["alpha"] == 8


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_every_command_keeps_its_arguments_flags_and_defaults(name):
    parameters, released = get_command(app).commands[name].params, RELEASED["commands"][name]
    flags = {flag: repr(one.default) for one in parameters for flag in (*one.opts, *one.secondary_opts)}
    assert released["flags"].items() <= flags.items()
    assert [one.name for one in parameters if not one.opts[0].startswith("-")] == released["arguments"]


def test_the_pytest_plugin_keeps_its_options(pytestconfig):
    options = {f"cellmech_{name}" for name in ("model", "run", "preset", "tables", "dtype", "device")}
    assert options <= set(vars(pytestconfig.option))


@pytest.mark.parametrize(("what", "offered"), [("kinds", VIEWS), ("steps", STEPS), ("claims", CLAIMS)])
def test_every_kind_step_and_claim_keeps_its_name(what, offered):
    assert set(RELEASED[what]) - set(offered) == set()


def test_an_analysis_of_the_users_own_runs(llama):
    analysis = Analysis(llama, "norms", power=2)
    analysis.settings["position"] = -1
    analysis.settings |= {"site": "residual"}
    examples, sums = cm.generate(6, rows=3, columns=3), []

    def prepare(example):
        return analysis.encoder.encode(example.prompt)

    def norms(trace):
        return torch.stack([trace["residual", layer][-1].norm() for layer in analysis.layers])

    def update(batch):
        sums.extend(map(norms, analysis.runner.read(batch)))

    records = analysis.map(examples, prepare, lambda batch: [{"norm": norms(t)} for t in analysis.runner.read(batch)])
    fitted = analysis.fit(examples, prepare, update, lambda: {"mean": torch.stack(sums).mean(0)})
    result = analysis.result(estimate("norm", records.stack("norm", layer=analysis.layers)))

    assert result.settings == {"power": 2, "position": -1, "site": "residual"} and result.figure().data
    np.testing.assert_allclose(result.data["norm"], fitted["mean"], rtol=1e-5)
    last = result.data["norm_by_example"].isel(layer=-1)
    assert (above("norm", last, 0).outcome, below("norm", last, 0).outcome) == ("holds", "fails")


@pytest.fixture
def stored(tmp_path):
    """The study's folder, told where its model lies."""
    with tarfile.open(FIXTURES / "version-1-resumable.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = tmp_path / "study" / "study.json"
    manifest = json.loads(path.read_text(encoding="utf-8"))
    manifest["model"]["name"] = str((tmp_path / "model").resolve())
    path.write_text(json.dumps(manifest), encoding="utf-8")
    return path.parent


def test_a_stored_study_opens_plots_and_reports(stored, command):
    run = cm.load_run(stored)
    assert run.stages.locating == range(1, 3) and len(run.chosen("mover-heads").top(3)) == 3
    assert all(result.figure().data for _, result in run.finished())
    assert command("report", stored)[0] == 0 and "mover" in (stored / "report.html").read_text(encoding="utf-8")
    assert "The older rule made its stages" in (stored / "report.html").read_text(encoding="utf-8")
    verdicts = json.loads(command("claims", stored, "--format", "json")[1])
    assert {verdict["name"] for verdict in verdicts} >= set(RELEASED["claims"])


@pytest.mark.slow
def test_a_stored_study_resumes_and_makes_again_only_what_was_corrected(stored, command):
    def records():
        return {path: path.stat().st_mtime_ns for path in stored.glob("records/*/*")}

    def resume(names):
        options = "--model", stored.parent / "model", "--out", stored, "--dtype", "float32"
        assert command("study", *options, "--only", ",".join(names))[0] == 0
        return cm.load_run(stored)

    old = cm.load_run(stored)
    before, results = records(), dict(old.finished())
    kept = [name for name in results if name not in CORRECTED | EXTENDED]
    resumed = resume(kept)
    assert records() == before and {name for name, _ in resumed.finished()} == results.keys() - CORRECTED
    assert resumed.manifest["format_version"] == 2 and resumed.manifest["split"]["rule"] == "hashed"
    assert resumed.chosen("mover-heads").tables == old.chosen("mover-heads").tables
    assert CLAIMS["a-unit-vector-steers"].judge(resumed).status == "not run"

    resumed = resume(results)
    assert before.items() < records().items() and set(results) <= {name for name, _ in resumed.finished()}
    for name in results.keys() - CORRECTED:
        for measure in results[name].measures:
            then = results[name].data[measure]
            np.testing.assert_allclose(
                resumed[name].data[measure], then, atol=1e-4 if name in EXTENDED else 1e-6, err_msg=name
            )
    assert set(resumed["row-ablation"].data["table"].values) == set(results["row-ablation"].data["table"].values)


@pytest.mark.slow
def test_a_study_of_format_1_has_the_older_stages_until_it_is_resumed(study, wired_folder, tmp_path):
    """Where cells carry their headers' names, the older rule finds a Stage II, and it is not the same one."""
    options, folder = ("--only", "stages-column-swap,column-mechanism", "--tables", 12), tmp_path / "run"
    assert study(*options, model=wired_folder("naming"))[0] == 0
    run = cm.load_run(folder)
    older = find_stages_by_cells(run["stages-column-swap"])
    assert run.stages.locating == range(4, 6) != older.locating
    manifest = {key: value for key, value in run.manifest.items() if key != "split"} | {"format_version": 1}
    (folder / "study.json").write_text(json.dumps(manifest), encoding="utf-8")
    assert cm.load_run(folder).stages == older
    assert study(*options, model=wired_folder("naming"))[0] == 0
    assert cm.load_run(folder).stages == run.stages
    assert "older rule" not in (folder / "report.html").read_text(encoding="utf-8")
