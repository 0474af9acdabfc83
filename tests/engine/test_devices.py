"""Tiny studies on tensors that pose as GPUs', which must give the CPU's results."""

import runpy
from functools import cache

import pytest
import tiny
import torch
import xarray as xr
from support.posing import posing

import cellmech as cm
from cellmech.engine.packing import cpu_kernels
from cellmech.study import questions
from cellmech.study.settings import settings_for
from cellmech.study.steps import retrieval
from cellmech.study.worker import Worker
from cellmech.tasks.questions import Limits

pytestmark = pytest.mark.slow

# One step for each analysis. Those that need right answers run on a reference model, whose embeddings are not tied.
STEPS = {
    "tied": """accuracy binding row-alignment-heads probes-markdown mover-heads noise
        column-index-heads column-index-patching row-ablation retrieval-heads chain-of-thought attention-dynamics
        attention-case attention-answers effective-depth table-experts input-designs table-formats expert-rerouting
        table-masking column-sufficiency coordinate-heads""",
    "untied": "column-mechanism coordinate-heads stages-column-swap mover-bands steering column-circuit",
}
SIZES = {
    "tied": {"tables": 8, "swap_pairs": 4, "stage_two": (1, 1)},
    "untied": {"tables": 4, "swap_pairs": 4, "stage_two": (4, 5)},
}
DEVICES = {"one GPU": (1, "cuda", 1), "two GPUs": (2, "auto", 2), "MPS": (0, "mps", 1)}
# The analyses are the same under HookedTransformer, so one case is enough for its adapter.
CASES = [("two GPUs", "tied")]
if not tiny.HOOKED:
    CASES += [("two GPUs", "untied"), ("one GPU", "tied"), ("MPS", "tied"), ("MPS", "untied")]


@pytest.fixture(scope="module")
def source_of(folder_of, wired_folder):
    experts = "olmoe" if tiny.HOOKED else "granitemoe"
    # Large weights give some pairs a gap to patch.
    tied = folder_of(experts, tie_word_embeddings=True, initializer_range=0.3)
    return {"tied": tied, "untied": wired_folder("counting")}.get


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    def results(model, kind):
        settings = settings_for(rows=(4, 4), columns=(4, 4), questions=4, controls=1, top=2, **SIZES[kind])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(questions, "QUICK_LIMITS", Limits(2, 3))
            patch.setattr(retrieval, "needle_sizes", lambda settings: (2, 2))
            worker = Worker(model, settings, tmp_path_factory.mktemp("study"))
            outcomes = {name: worker.perform(name) for name in STEPS[kind].split()}
        assert not {name: outcome.message for name, outcome in outcomes.items() if outcome.status != "done"}
        assert worker.runner.packed
        (example,) = cm.generate(1, rows=3, columns=3)
        row, column = example.table.rows[1][0], example.table.header[2]
        return worker.results | {"explain": cm.explain(model, example.table, row=row, column=column).result}

    return results


@pytest.fixture(scope="module")
def on_cpu(results_of, source_of):
    return cache(lambda kind: results_of(cm.load_model(source_of(kind), device="cpu"), kind))


@pytest.mark.parametrize(("device", "kind"), CASES)
def test_a_study_on_a_posed_device_gives_the_cpus_results(results_of, source_of, on_cpu, device, kind):
    gpus, name, devices = DEVICES[device]
    # First, so that no library is imported while CUDA seems to be there.
    results = on_cpu(kind)
    with posing(gpus):
        model = cm.load_model(source_of(kind), device=name)
        used = {next(block.parameters()).device for block in model.blocks}
        assert len(used) == devices and torch.device("cpu") not in used
        found = results_of(model, kind)
    for step, expected in results.items():
        # t-SNE turns the least rounding into another picture.
        stable = [result.data.drop_vars("tsne", errors="ignore") for result in (found[step], expected)]
        xr.testing.assert_allclose(*stable, rtol=1e-2, atol=1e-2)


@pytest.mark.skipif(tiny.HOOKED, reason="only the bridge uses oneDNN")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_torch_without_onednn_keeps_the_fast_engine(folder_of, monkeypatch, tmp_path, dtype):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(cpu_kernels, "_ONEDNN", runpy.run_path(cpu_kernels.__file__)["_ONEDNN"])
    # Wide enough for oneDNN to be chosen where there is one.
    model = cm.load_model(folder_of("granitemoe", hidden_size=192, num_hidden_layers=2), device="cpu", dtype=dtype)
    worker = Worker(model, settings_for(tables=2), tmp_path)
    assert worker.perform("accuracy").status == "done"
    assert worker.runner.packed


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: torch.ones(2, device="cuda:0") + torch.ones(2, device="cuda:1"), "cuda:0 and cuda:1"),
        (lambda: torch.nn.Parameter(torch.ones(2).to("cuda"))[:1] * torch.ones(1), "cpu and cuda:0"),
        (lambda: torch.ones(2)[torch.zeros(1, dtype=torch.long, device="cuda")], "Indices"),
        (lambda: torch.ones(2, device="cuda").numpy(), "on the CPU"),
        (lambda: torch.ones(2, device="mps").double(), "no float64"),
    ],
)
def test_posed_tensors_refuse_what_the_device_would(mistake, message):
    with posing(2), pytest.raises((RuntimeError, TypeError), match=message):
        mistake()
