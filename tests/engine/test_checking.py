from dataclasses import replace

import numpy as np
import oracle
import pytest
from support.patching import usable

import cellmech as cm
from cellmech.engine.attention_rules import Reach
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

    def too_sharp(query, key, value, visible, rule):
        return attend(query, key, value, visible, replace(rule, scale=1.05 * rule.scale))

    monkeypatch.setattr(packed, "attend", too_sharp)
    with pytest.warns(cm.CellmechWarning, match="differ from plain"):
        result = cm.patch_heads(cm.load_model(folder_of("llama")), pairs, min_gap=0)
    np.testing.assert_allclose(result.data["logit_diff"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "options", "checked"),
    [("llama", {}, [20, 70]), ("mistral", {"sliding_window": 80}, [20, 70, 90, 200])],
)
def test_the_check_is_repeated_on_longer_prompts_where_length_may_matter(
    architecture, options, checked, folder_of, monkeypatch
):
    runner, lengths = Runner(cm.load_model(folder_of(architecture, **options))), []
    monkeypatch.setattr(
        "cellmech.engine.checking._compare_with_plain", lambda _, tokens: lengths.append(len(tokens)) or ""
    )
    for length in (20, 30, 70, 90, 100, 200, 900):
        runner.check(range(length))
    assert lengths == checked


def test_a_window_that_packed_runs_miss_is_caught_though_it_is_longer_than_the_first_prompt(folder_of, monkeypatch):
    def unbounded(query, key, value, visible, rule):
        return attend(query, key, value, visible, replace(rule, reach=Reach()))

    monkeypatch.setattr(packed, "attend", unbounded)
    runner = Runner(cm.load_model(folder_of("mistral", sliding_window=80)))
    runner.check(range(70))
    with pytest.warns(cm.CellmechWarning, match="differ from plain"):
        runner.check(range(100))
