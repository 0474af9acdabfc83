import numpy as np
import oracle
import pytest
import tiny
from support.patching import usable

import cellmech as cm
from cellmech.engine.packing import packed
from cellmech.engine.packing.attending import attend
from cellmech.engine.runner import Runner

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


def test_a_users_hooks_are_honoured_by_the_loop(llama, reference_of):
    hf = reference_of("llama")
    pairs = cm.counterfactuals(llama, cm.generate(6, 3, 4), "column", "question")
    with (
        llama.hooks(fwd_hooks=cm.hooks.ablate_heads(llama, [(1, 2)])),
        pytest.warns(cm.CellmechWarning, match="hooks"),
    ):
        result = cm.patch_heads(llama, pairs, min_gap=0)
    encoded = next(p for p in pairs if p.id == result.data["example"][0]).encode(oracle.encoder(llama))
    expected = oracle.margin(hf, encoded.clean.ids, encoded, z={1: oracle.write((slice(None), 2), 0)})
    assert result.provenance["engine"] == "plain" and result.data["effect"].sel(layer=1, head=2) == 0
    assert result.data["clean_logit_diff_by_example"][0] == pytest.approx(expected, abs=1e-4)


def test_a_wrong_fast_path_is_caught_on_first_use(folder_of, llama, reference_of, monkeypatch):
    pairs = usable(llama, reference_of("llama"), "column", "swap")
    expected = cm.patch_heads(llama, pairs, min_gap=0).data["logit_diff"]
    monkeypatch.setattr(packed, "attend", lambda q, k, v, visible, scale: attend(q, k, v, visible, 1.05 * scale))
    with pytest.warns(cm.CellmechWarning, match="differ from plain"):
        result = cm.patch_heads(cm.load_model(folder_of("llama")), pairs, min_gap=0)
    np.testing.assert_allclose(result.data["logit_diff"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "options", "checked"),
    [
        ("llama", {}, [20, 70]),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, [20, 70, 200]),
        ("mistral", {}, [20, 70, 200]),
    ],
)
def test_the_check_is_repeated_on_longer_prompts_where_length_may_matter(
    architecture, options, checked, tmp_path, monkeypatch
):
    if tiny.HOOKED:
        pytest.skip("Only the bridge knows of architectures that need no repeat")
    runner, lengths = Runner(cm.load_model(tiny.save(tiny.build(architecture, **options), tmp_path))), []
    monkeypatch.setattr(
        "cellmech.engine.checking._compare_with_plain", lambda _, tokens: lengths.append(len(tokens)) or ""
    )
    for length in (20, 30, 70, 200):
        runner.check(range(length))
    assert lengths == checked


def test_a_sliding_window_takes_the_loop(model_of, reference_of):
    model, hf = model_of("mistral", sliding_window=16), reference_of("mistral", sliding_window=16)
    pairs = usable(model, hf, "column", "question")
    with pytest.warns(cm.CellmechWarning, match="sliding window"):
        result = cm.patch_heads(model, pairs, min_gap=0)
    encoded = pairs[0].encode(oracle.encoder(model))
    assert result.data["clean_logit_diff"] == pytest.approx(oracle.margin(hf, encoded.clean.ids, encoded), abs=1e-4)
