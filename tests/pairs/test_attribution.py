import numpy as np
import pytest
import tiny
import xarray as xr
from support.head_sets import EVERY, Loop, usable

import cellmech as cm
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.engine.keeping import CleanRuns
from cellmech.engine.runner import Runner


@pytest.mark.parametrize("direction", ["denoise", "noise"])
def test_attribution_is_the_limit_of_exact_patching(architecture, direction, model_of, reference_of):
    model = model_of(architecture)
    (pair,) = usable(model, 1)
    loop = Loop(model, reference_of(architecture), pair)
    data = cm.attribute_heads(model, pair, direction=direction, min_gap=0).data

    def exact(share, where=slice(None)):
        return np.reshape([loop.effect([head], direction, where, share) for head in EVERY], (3, 4)) / share

    # The median, since a small step may still flip one token's expert.
    coarse, fine = (np.median(abs(exact(share) - data["estimate"].values)) for share in (1, 0.04))
    assert fine < max(coarse / 4, 3e-4) and fine < 0.03 * float(abs(data["estimate"]).median())
    assert float(data["total_effect"]) == pytest.approx(loop.effect(EVERY, direction), abs=5e-3)
    if direction == "noise":
        header = exact(0.04, list(loop.pair.regions()[4]))
        assert np.median(abs(header - data["region_estimate"].sel(region=4).values)[:2]) < 2e-3 < abs(header).max()
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("architecture", "options"),
    # With every expert in use, routing has no jumps.
    [("llama", {}), ("granitemoe", {"num_experts_per_tok": 8}), ("deepseek_v2", {"num_experts_per_tok": 8})],
)
def test_integrated_gradients_sum_to_the_total_effect(architecture, options, model_of):
    model = model_of(architecture, **options)
    pairs, before = usable(model, 2), [weight.requires_grad for weight in model.parameters()]
    first, integrated = (cm.attribute_heads(model, pairs, steps=steps, min_gap=0).data for steps in (0, 16))
    np.testing.assert_allclose(
        integrated["summed_estimate_by_example"], integrated["total_effect_by_example"], atol=5e-3
    )
    assert abs(first["summed_estimate"] - first["total_effect"]) > 0.02
    assert before == [weight.requires_grad for weight in model.parameters()]


def test_gradients_are_the_same_when_queries_attend_in_pieces(llama, monkeypatch):
    pairs = usable(llama, 1)
    whole = cm.attribute_heads(llama, pairs, steps=2, min_gap=0).data["region_estimate"]
    monkeypatch.setattr("cellmech.engine.packing.attending.QUERIES", 16)
    pieces = cm.attribute_heads(llama, pairs, steps=2, min_gap=0).data["region_estimate"]
    xr.testing.assert_allclose(pieces, whole, atol=1e-3)


@pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load granitemoe")
def test_a_study_in_bfloat16_has_the_gradients_of_float32(folder_of):
    """A study's runner keeps a copy of the experts, through which no gradient would pass."""
    folder = folder_of("granitemoe", num_experts_per_tok=8)
    exact, half = (cm.load_model(folder, dtype=dtype) for dtype in ("float32", "bfloat16"))
    pairs = usable(exact, 2)
    with working_in(Workspace(Runner(half, kept=CleanRuns()))):
        found = [cm.attribute_heads(model, pairs, min_gap=0).data["estimate"].values.ravel() for model in (exact, half)]
    assert np.corrcoef(found)[0, 1] > 0.95


def test_with_your_hooks_attached_the_gradients_are_the_same(llama):
    pairs = usable(llama, 1)
    packed = cm.attribute_heads(llama, pairs, steps=2, min_gap=0)
    with llama.hooks(fwd_hooks=[("blocks.0.hook_resid_pre", lambda x, hook: x)]), pytest.warns(cm.CellmechWarning):
        plain = cm.attribute_heads(llama, pairs, steps=2, min_gap=0)
    xr.testing.assert_allclose(plain.data["region_estimate"], packed.data["region_estimate"], atol=2e-3)


@pytest.mark.filterwarnings("ignore::cellmech.errors.CellmechWarning")
@pytest.mark.parametrize(
    ("hook", "message"),
    [(lambda x, hook: x.detach(), "No gradient reaches layer 0"), (lambda x, hook: x + (0 * x).sqrt(), "not finite")],
)
def test_a_bad_gradient_is_an_error(llama, hook, message):
    pairs = usable(llama, 1)
    with llama.hooks(fwd_hooks=[("blocks.1.hook_resid_pre", hook)]), pytest.raises(cm.CellmechError, match=message):
        cm.attribute_heads(llama, pairs, min_gap=0)
