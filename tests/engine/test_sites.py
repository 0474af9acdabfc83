"""Edits and recordings at every site, and the traps among them."""

from operator import length_hint
from unittest import mock

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import cellmech as cm
from cellmech.engine import sweeps
from cellmech.engine.backends.models import adapter_for
from cellmech.engine.checking import packing_problem
from cellmech.engine.edits import Edit, edit_residual, replace
from cellmech.engine.packing.packed import PackedPass
from cellmech.engine.runner import Runner
from cellmech.engine.sites import SITES
from cellmech.engine.trace import CACHE, Run
from cellmech.errors import InputError, ModelError, NotApplicableError

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")

IDS, OTHER = tuple(range(5, 17)), tuple(range(40, 52))
RECORDED = ["residual", "q", "k", "v", "query", "key", "value", "z", "attn_out", "resid_mid", "mlp_out"]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}
on_both_paths = pytest.mark.parametrize("packed", [True, False], ids=["packed", "plain"])


@pytest.mark.parametrize("architecture", ["qwen3", "granitemoe", "gpt2"])
def test_every_site_records_what_transformer_lens_caches(architecture, model_of):
    model = model_of(architecture)
    runner = Runner(model)
    (trace,) = runner.run([Run(IDS, keep=frozenset(RECORDED))])
    names = {(site, layer): runner.adapter.hook_name(site, layer) for site in RECORDED for layer in range(3)}
    _, cache = model.run_with_cache(torch.tensor([IDS]), names_filter=list(set(names.values())))
    for place, name in names.items():
        assert_close(trace[place], cache[name][0], **CLOSE, msg=name)
    for layer in range(3):
        parts = trace["residual", layer] + trace["attn_out", layer] + trace["mlp_out", layer]
        assert_close(parts, trace["residual", layer + 1], **CLOSE)


@on_both_paths
def test_a_trace_keeps_only_what_is_asked_for(llama, packed):
    runner = Runner(llama, packed=packed)
    (whole,) = runner.run([Run(IDS, keep=frozenset(RECORDED))])
    wanted = frozenset({("mlp_out", 2), ("q", 1)})
    (trace,) = runner.run([Run(IDS, keep=wanted)])
    assert trace.buffers.keys() == wanted
    # The last MLP is usually spared for all tokens but the last.
    assert_close(trace["mlp_out", 2], whole["mlp_out", 2], **CLOSE)
    assert whole["mlp_out", 2][0].any()


@on_both_paths
def test_a_run_that_stops_early_has_its_sites_and_no_logits(llama, packed):
    runner = Runner(llama, packed=packed)
    (whole,) = runner.run([Run(IDS, keep=frozenset({"z"}))])
    (stopped,) = runner.run([Run(IDS, keep=frozenset({("z", 1)}), stop=2)])
    assert_close(stopped["z", 1], whole["z", 1])
    with pytest.raises(ValueError, match="no logits"):
        runner.logits([stopped])


_EDITS = st.tuples(
    st.sampled_from([*RECORDED, "pattern"]),
    st.integers(0, 3),
    st.sets(st.integers(0, len(IDS) - 1), min_size=1, max_size=3).map(sorted),
    st.sampled_from([None, [0], [1]]),
)


@given(st.lists(st.lists(_EDITS, min_size=1, max_size=3), min_size=1, max_size=3))
def test_any_edits_in_one_row_match_plain_passes(llama, planned):
    runner = Runner(llama)
    base, donor = runner.run([Run(ids, keep=frozenset(RECORDED)) for ids in (IDS, OTHER)])

    def edit(site, layer, positions, heads):
        layer = layer if site == "residual" else layer % 3
        values = donor.rows(site, layer, positions)
        return replace(site, layer, positions, values, heads if SITES[site].needs_heads else None)

    keep = frozenset({("residual", 3)} if len(planned) > 1 else ())
    runs = [Run(IDS, [edit(*one) for one in own], base, keep) for own in planned]
    fast, slow = runner.run(runs), Runner(llama, packed=False).run(runs)
    assert_close(runner.logits(fast), runner.logits(slow), **CLOSE)
    for one, other in zip(fast, slow, strict=True):
        assert_close(one.buffers, other.buffers, **CLOSE)


@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from([None, 0, 1, 2])), max_size=12), st.integers(1, 9))
@settings(max_examples=15)
def test_patches_of_several_pairs_are_scored_in_order_as_each_row_ends(llama, planned, row_tokens):
    runner = Runner(llama)
    texts = [cm.Pair.from_text("| a | b", other, " |", "\n") for other in ("| a | c", "| d | b")]
    runs = sweeps.contrasts(runner, [cm.show_regions(llama, pair) for pair in texts])
    patches = [(runs[at], [] if layer is None else runs[at].head_patches(layer)[0]) for at, layer in planned]
    expected = [float(sweeps.sweep(runner, [run], [[edits]])[0]) for run, edits in patches]
    runner.budget.row_tokens, waiting, found = row_tokens, iter(patches), []
    with mock.patch.object(sweeps, "SCORED_TOGETHER", 2):
        for score in sweeps.scored_together(runner, waiting, "logit-diff"):
            taken = patches[len(found) : len(patches) - length_hint(waiting)]
            assert sum(bool(edits) for _, edits in taken) <= row_tokens + 1
            found.append(score)
    assert found == pytest.approx(expected, abs=1e-4)


@on_both_paths
@pytest.mark.parametrize("site", ["q", "k", "v"])
def test_an_edit_of_latent_attention_lands_on_its_own_head_and_token(model_of, site, packed):
    model = model_of("deepseek_v2")
    runner, name = Runner(model, packed=packed), f"blocks.1.attn.hook_{site}"
    (donor,) = runner.run([Run(OTHER, keep=frozenset({site}))])
    _, cache = model.run_with_cache(torch.tensor([OTHER]), names_filter=name)

    def by_hand(heads_first, hook):
        edited = heads_first.clone()
        edited[:, 2, 11] = cache[name][:, 2, 11]
        return edited

    expected = model.run_with_hooks(torch.tensor([IDS]), fwd_hooks=[(name, by_hand)])[:, -1]
    edit = replace(site, 1, [11], donor[site, 1][-1:], [2])
    assert_close(runner.logits(runner.run([Run(IDS, [edit])])), expected, **CLOSE)


def test_an_addition_in_the_base_is_not_made_again_where_a_run_joins(llama):
    runner, added = Runner(llama), [edit_residual(1, [11], torch.full((1, 64), 0.5), add=True)]
    (base,) = runner.run([Run(IDS, added, keep=CACHE | {"residual", "z"})])
    unchanged = replace("z", 1, [11], base["z", 1][-1:])
    assert_close(runner.logits(runner.run([Run(IDS, [*added, unchanged], base)])), runner.logits([base]), **CLOSE)


@pytest.mark.skipif(tiny.HOOKED, reason="only the bridge has a compatibility mode")
def test_an_addition_is_made_once_in_compatibility_mode(folder_of):
    model = cm.load_model(folder_of("llama"))
    model.enable_compatibility_mode(no_processing=True)
    runner, added = Runner(model, packed=False), edit_residual(1, [11], torch.ones(1, 64), add=True)
    before, after = runner.run([Run(IDS, edits, keep=frozenset({"residual"})) for edits in ([], [added])])
    assert_close(after["residual", 1][11], before["residual", 1][11] + 1)


@on_both_paths
@pytest.mark.parametrize(("site", "layer"), [("router", 1), ("z", 3), ("mlp_out", 3), ("pattern", 3), ("residual", -1)])
def test_an_edit_that_is_never_applied_is_an_error(llama, packed, site, layer):
    with pytest.raises(ModelError, match=r"never applied|no hook named"):
        Runner(llama, packed=packed).run([Run(IDS, [Edit(site, layer, lambda activation, start: activation * 0)])])


@pytest.mark.parametrize("position", [12, -1])
def test_an_edit_outside_the_prompt_is_an_error(llama, position):
    with pytest.raises(InputError, match=r"past the run's 12 tokens|counted from 0"):
        Runner(llama).run([Run(IDS, [replace("mlp_out", 0, [position], torch.zeros(1, 64))])])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_each_site_is_checked_on_first_use(dtype, folder_of, monkeypatch):
    visit = PackedPass.visit

    def with_a_multiplier_missed(self, site, layer, activation):
        return (
            visit(self, site, layer, activation * 2) / 2 if site == "mlp_out" else visit(self, site, layer, activation)
        )

    monkeypatch.setattr(PackedPass, "visit", with_a_multiplier_missed)
    runner = Runner(cm.load_model(folder_of("llama"), dtype=dtype))
    assert not packing_problem(runner.adapter, IDS, [*RECORDED[:-1], "pattern", "scores"])
    with pytest.warns(cm.CellmechWarning, match="mlp_out differ from plain"):
        runner.run([Run(IDS, keep=frozenset({"mlp_out"}))])
    assert not runner.packed


@pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer loads neither")
def test_a_stream_between_attention_and_mlp_is_refused_where_there_is_none(model_of):
    with pytest.raises(NotApplicableError, match=r"no blocks\.0\.hook_resid_mid"):
        adapter_for(model_of("gpt_neox")).require_site("resid_mid")
    edit = replace("resid_mid", 1, [3], torch.zeros(1, 64))
    with pytest.raises(NotApplicableError, match="not resid_pre plus attn_out"):
        Runner(model_of("opt_post_norm"), packed=False).run([Run(IDS, [edit])])
