"""`cellmech.patching` against `transformer_lens.patching`, which makes one whole pass for each cell."""

import inspect
from contextlib import contextmanager

import pandas as pd
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformer_lens import patching as theirs

import cellmech as cm
from cellmech import patching as ours
from cellmech.engine.drop_in import copies, obstacles
from cellmech.errors import InputError

CLEAN = torch.tensor([[10, 20, 30, 40], [11, 21, 31, 41]])
# The first prompt differs late, and the second from its first token.
CORRUPT = torch.tensor([[10, 20, 99, 40], [98, 21, 31, 41]])
SWEEPS = [name for name in vars(theirs) if name.startswith("get_act_patch_") and "direct_path" not in name]
bridge_only = pytest.mark.skipif(tiny.HOOKED, reason="only TransformerLens 4, or its bridge, has this")
pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning", "ignore:run_with_cache")


def by_prompt(logits):
    """Weighs each logit of each position differently, so that no stale or misplaced row can hide."""
    weights = torch.arange(logits.numel()).float().sin().view(logits.shape)
    return (logits * weights).sum((1, 2)) / 20


def metric(logits):
    return by_prompt(logits).sum()


def cache_of(model, tokens=CLEAN, **options):
    return model.run_with_cache(tokens, **options)[1]


def assert_same(found, expected):
    assert expected.max() - expected.min() > 0.01
    assert_close(found, expected, atol=5e-4, rtol=1e-4)


@contextmanager
def counting_passes(model):
    passes = []
    with model.register_forward_pre_hook(lambda module, inputs: passes.append(None)):
        yield passes


@pytest.fixture(autouse=True)
def nothing_said_yet():
    obstacles._said.clear()


def test_every_public_name_is_there_with_its_signature():
    names = [name for name in vars(theirs) if not name.startswith("_")]
    assert sorted(dir(ours)) == sorted(names) and ours.layer_pos_patch_setter is theirs.layer_pos_patch_setter
    for name in names:
        if name.startswith(("get_act_patch_", "generic")):
            assert inspect.signature(getattr(ours, name)) == inspect.signature(getattr(theirs, name))
    with pytest.raises(AttributeError, match="get_act_patch_everything"):
        _ = ours.get_act_patch_everything


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if "by_pos_every" in name else []) for name in SWEEPS]
)
@torch.no_grad()
def test_each_sweep_gives_the_same_numbers(model_of, name):
    model = model_of("llama", num_hidden_layers=2)
    clean, corrupt = (tokens[:, :3] if "_pos" in name else tokens for tokens in (CLEAN, CORRUPT))
    arguments = model, corrupt, cache_of(model, clean), metric
    assert_same(getattr(ours, name)(*arguments), getattr(theirs, name)(*arguments))


def some_cells(module, model, site, cache=None, **options):
    """Patches a few cells of a site, with the setter that TransformerLens has for it."""
    setter, cells = module.layer_pos_patch_setter, [(0, 2), (1, 0), (1, 2), (2, 3), (2, -2)]
    if site in ("z", "q", "k", "v", "rot_q", "rot_k"):
        setter, cells = module.layer_head_vector_patch_setter, [(0, 1), (1, 0), (2, 1)]
    elif site == "pattern":
        setter, cells = module.layer_head_pattern_patch_setter, [(0, 1), (1, 0), (2, 3)]
    cache = cache_of(model) if cache is None else cache
    return module.generic_activation_patch(
        model, CORRUPT, cache, metric, setter, site, index_df=pd.DataFrame(cells), **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "qwen3", "olmoe", "granitemoe", pytest.param("gemma2", marks=bridge_only)])
@torch.no_grad()
def test_every_site_in_other_families(model_of, family):
    model = model_of(family)
    cache = cache_of(model)
    for site in ("resid_pre", "resid_mid", "resid_post", "attn_out", "mlp_out", "z", "q", "k", "v", "pattern"):
        assert_same(some_cells(ours, model, site, cache), some_cells(theirs, model, site, cache))


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["processed weights", "use_attn_result", "use_split_qkv_input"])
@torch.no_grad()
def test_settings_that_are_changed_after_the_first_sweep(folder_of, setting):
    model = cm.load_model(folder_of("gpt2"))
    sites = "resid_pre", "resid_mid", "z", "v"
    for site in sites:
        some_cells(ours, model, site)
    if setting != "processed weights":
        getattr(model, f"set_{setting}")(True)
    elif tiny.HOOKED:
        model.process_weights_()
    else:
        model.enable_compatibility_mode()
    cache = cache_of(model)
    if tiny.HOOKED and setting == "use_split_qkv_input":
        assert_handed_over("splits its attention inputs", lambda module: some_cells(module, model, "v", cache))
    for site in sites:
        assert_same(some_cells(ours, model, site, cache), some_cells(theirs, model, site, cache))


def test_a_sweep_makes_one_whole_pass_and_shows_the_metric_each_cell_in_order(llama):
    arguments, seen = (llama, CORRUPT, cache_of(llama)), {ours: [], theirs: []}

    def keeping(module):
        return lambda logits: (seen[module].append(logits), logits.sum())[1]

    ours.get_act_patch_resid_pre(*arguments, metric)
    with counting_passes(llama) as passes:
        ours.get_act_patch_resid_pre(*arguments, keeping(ours))
    theirs.get_act_patch_resid_pre(*arguments, keeping(theirs))
    assert len(passes) == 1
    assert_close(seen[ours], seen[theirs], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("least_mapped", [0, 1 << 30], ids=["mapped", "cloned"])
@torch.no_grad()
def test_a_metric_may_keep_and_overwrite_its_logits(llama, monkeypatch, least_mapped):
    monkeypatch.setattr(copies, "LEAST_MAPPED_BYTES", least_mapped)
    kept = {ours: [], theirs: []}
    for module, own in kept.items():

        def overwriting(logits, own=own):
            logits.numpy()[...] *= 2
            own.append(logits[:, 1])
            return logits.mean()

        module.get_act_patch_mlp_out(llama, CORRUPT, cache_of(llama), overwriting)
    assert_close(kept[ours], kept[theirs], atol=2e-4, rtol=1e-4)


@pytest.mark.slow
@given(data=st.data())
@torch.no_grad()
def test_any_cells_of_any_batch(llama, data):
    prompts, length = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 6))
    rows = st.lists(st.lists(st.integers(5, 6), min_size=length, max_size=length), min_size=prompts, max_size=prompts)
    clean, corrupt = torch.tensor(data.draw(rows)), torch.tensor(data.draw(rows))
    cell = st.tuples(st.integers(0, 2), st.integers(-length, length - 1), st.integers(-2, 1))
    cells = pd.DataFrame(data.draw(st.lists(cell, min_size=1, max_size=2)))
    site = data.draw(st.sampled_from(["z", "q", "k", "v", "rot_k"]))
    cache = cache_of(llama, clean[: data.draw(st.sampled_from([1, prompts]))], names_filter=lambda name: "attn" in name)
    arguments = llama, corrupt, cache, metric, theirs.layer_pos_head_vector_patch_setter, site, None, cells
    found, expected = (module.generic_activation_patch(*arguments) for module in (ours, theirs))
    assert_close(found, expected, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("site", "setter", "cells"),
    [
        ("resid_pre", "layer_pos", [(1, slice(3, 4)), (1, slice(0, 2)), (1, slice(-2, 9)), (1, slice(3, 1))]),
        ("z", "layer_pos_head_vector", [(0, slice(1, 3), slice(1, 3)), (1, slice(2, 4), slice(2, 9))]),
        (
            "pattern",
            "layer_head_dest_src_pos_pattern",
            [(0, 1, slice(2, 4), slice(1, 3)), (1, 0, slice(0, 3), slice(1, 2))],
        ),
        ("mlp_out", "layer_pos", [(0, torch.tensor(2)), (1, torch.tensor(0))]),
    ],
    ids=["positions", "heads", "keys", "tensors"],
)
def test_an_index_may_hold_slices_and_tensors(llama, site, setter, cells):
    arguments = llama, CORRUPT, cache_of(llama), metric, getattr(theirs, f"{setter}_patch_setter"), site
    assert_same(*(one.generic_activation_patch(*arguments, index_df=pd.DataFrame(cells)) for one in (ours, theirs)))


def test_the_index_comes_back_on_request(llama):
    (found, index), (expected, own) = (some_cells(one, llama, "z", return_index_df=True) for one in (ours, theirs))
    assert_same(found, expected)
    assert index.equals(own)


@bridge_only
def test_values_for_each_prompt_several_metrics_and_a_baseline(model_of):
    model = model_of("llama", num_hidden_layers=2)
    metrics = {"all": by_prompt, "last": lambda logits: logits[:, -1, 7]}
    arguments = {"model": model, "corrupted_tokens": CORRUPT, "clean_cache": cache_of(model), "metric": metrics}
    found, expected = (
        one.get_act_patch_block_every(**arguments, reduce="none", baseline=True) for one in (ours, theirs)
    )
    assert isinstance(found, theirs.PatchingResult) and found.axis_names == expected.axis_names
    assert_same(found.values, expected.values)
    assert_same(found.baseline, expected.baseline)


@contextmanager
def maybe_hooked(model, hooked):
    """Keeps a sweep from the engine, if asked to, by a hook that changes nothing."""
    with model.hooks(fwd_hooks=[("blocks.0.hook_resid_post", lambda stream, hook: None)] if hooked else []):
        yield


@bridge_only
@pytest.mark.parametrize("hooked", [False, True], ids=["engine", "handed-over"])
def test_resid_mid_reaches_the_skip_path_with_gradients_on(llama, hooked):
    with torch.no_grad():
        right = some_cells(theirs, llama, "resid_mid")
    assert (some_cells(theirs, llama, "resid_mid") - right).abs().max() > 0.1
    with maybe_hooked(llama, hooked), pytest.warns(cm.CellmechWarning) as caught:
        assert_same(some_cells(ours, llama, "resid_mid"), right)
    assert "skip path" in str(caught[-1].message) and caught[-1].filename == __file__


@bridge_only
@pytest.mark.parametrize("hooked", [False, True], ids=["engine", "handed-over"])
@torch.no_grad()
def test_latent_attention_has_its_true_heads(model_of, reference_of, hooked):
    model, reference = model_of("deepseek_v2"), reference_of("deepseek_v2")
    cache, right = cache_of(model), {"z": [], "q": []}
    for layer, head in [(0, 1), (1, 0), (2, 1)]:
        columns, clean = slice(16 * head, 16 * head + 16), cache["z", layer].flatten(2)

        def patch_z(module, inputs, columns=columns, clean=clean):
            inputs[0][..., columns] = clean[..., columns]

        def patch_q(query, hook, layer=layer, head=head):
            query[:, head] = cache["q", layer][:, head]
            return query

        with reference.model.layers[layer].self_attn.o_proj.register_forward_pre_hook(patch_z):
            right["z"].append(metric(reference(CORRUPT).logits))
        right["q"].append(metric(model.run_with_hooks(CORRUPT, fwd_hooks=[(f"blocks.{layer}.attn.hook_q", patch_q)])))
    for site, values in right.items():
        assert (some_cells(theirs, model, site, cache) - torch.stack(values)).abs().max() > 0.1
        with maybe_hooked(model, hooked), pytest.warns(cm.CellmechWarning) as caught:
            assert_same(some_cells(ours, model, site, cache), torch.stack(values))
        assert "true heads" in str(caught[-1].message)


def assert_handed_over(reason, sweep):
    """`sweep(module)` gives TransformerLens's very numbers, and says why the first time alone."""
    with pytest.warns(cm.CellmechWarning, match=reason) as caught:
        found = sweep(ours)
    assert [warning.filename for warning in caught if warning.category is cm.CellmechWarning] == [__file__]
    assert torch.equal(found, sweep(theirs)) and torch.equal(found, sweep(ours))


def test_the_users_hooks_are_obeyed(llama):
    with llama.hooks(fwd_hooks=cm.hooks.add_vector(llama, 1, torch.ones(64), [1])):
        assert_handed_over("hooks of yours", lambda module: some_cells(module, llama, "z"))


def test_a_torch_hook_that_packing_would_misplace_is_noticed(llama):
    def at_first_token(module, inputs, output):
        return torch.cat([output[:, :1] * 5, output[:, 1:]], dim=1)

    some_cells(ours, llama, "z")
    with llama.blocks[0].mlp.register_forward_hook(at_first_token):
        assert_handed_over("differ from plain", lambda module: some_cells(module, llama, "z"))


@pytest.mark.parametrize(
    ("reason", "changes"),
    [
        ("your own", {"patch_setter": lambda corrupt, index, clean: (corrupt + clean) / 2}),
        ("no site for blocks.1.attn.hook_attn_scores", {"activation_name": "attn_scores"}),
        ("differ in length", {"corrupted_tokens": CORRUPT[:, :3]}),
        ("padded on the left", {"corrupted_tokens": torch.tensor([[1, 1, 30, 40], [98, 21, 31, 41]])}),
        ("entry of index_df", {"index_df": pd.DataFrame([(1, [0, 2]), (2, [1, 3])])}),
        ("entry of index_df", {"index_df": pd.DataFrame([(1, slice(0, 4, 2))])}),
    ],
    ids=["setter", "site", "length", "padding", "list", "stride"],
)
def test_what_the_engine_cannot_do_goes_to_transformer_lens(llama, reason, changes):
    arguments = {
        "corrupted_tokens": CORRUPT,
        "clean_cache": cache_of(llama),
        "patching_metric": metric,
        "patch_setter": theirs.layer_pos_patch_setter,
        "activation_name": "resid_pre",
        "index_df": pd.DataFrame([(1, 2), (2, 0)]),
    }
    assert_handed_over(reason, lambda module: module.generic_activation_patch(llama, **arguments | changes))


def test_padding_on_the_right_stays_on_the_engine(llama):
    arguments = llama, torch.tensor([[10, 99, 1, 1], [98, 21, 31, 41]]), cache_of(llama), metric
    assert_same(ours.get_act_patch_attn_out(*arguments), theirs.get_act_patch_attn_out(*arguments))


@bridge_only
def test_direct_paths_go_to_transformer_lens(llama):
    arguments = llama, CORRUPT, cache_of(llama), cache_of(llama, CORRUPT), metric, 1, 0
    assert_handed_over("patch_paths", lambda module: module.get_act_patch_direct_path(*arguments, verbose=False))


@pytest.mark.model
@pytest.mark.skipif(not tiny.HOOKED, reason="only TransformerLens 3 builds a model from a configuration")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_toy_model_with_no_tokenizer_and_no_mlp():
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    shape = {"n_layers": 2, "d_model": 16, "d_head": 4, "n_ctx": 4, "d_vocab": 100}
    model = HookedTransformer(HookedTransformerConfig(**shape, attn_only=True, seed=0))
    arguments = model, CORRUPT, cache_of(model), metric
    assert_same(*(module.get_act_patch_attn_head_all_pos_every(*arguments) for module in (ours, theirs)))


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (CLEAN, {"names_filter": "blocks.0.hook_resid_pre"}, "has no blocks.0.attn.hook_z"),
        (CLEAN[:1], {"remove_batch_dim": True}, "no batch axis"),
        (CLEAN.repeat(2, 1), {}, "4 prompts for 2"),
        (CLEAN[:, :3], {}, "have 3 tokens and the corrupted ones 4"),
    ],
    ids=["missing", "unbatched", "prompts", "length"],
)
def test_a_cache_that_does_not_fit(llama, tokens, options, message):
    with pytest.raises(InputError, match=message):
        ours.get_act_patch_attn_head_out_by_pos(llama, CORRUPT, cache_of(llama, tokens, **options), metric)


def test_logits_and_cache_together_are_no_cache(llama):
    with pytest.raises(InputError, match="not a cache"):
        ours.get_act_patch_resid_pre(llama, CORRUPT, llama.run_with_cache(CLEAN), metric)


def test_another_models_cache_and_a_head_that_is_not_there(llama, model_of):
    with pytest.raises(InputError, match="make the cache with this model"):
        some_cells(ours, llama, "z", cache_of(model_of("qwen3")))
    assert not any(point.fwd_hooks for point in llama.hook_dict.values())
    with pytest.raises(InputError, match="no kv_head 2"):
        cells = {"index_axis_names": None, "index_df": pd.DataFrame([(0, 2)])}
        ours.get_act_patch_attn_head_k_all_pos(llama, CORRUPT, cache_of(llama), metric, **cells)


def test_a_metric_of_the_wrong_shape_or_with_nan(llama):
    arguments = llama, CORRUPT, cache_of(llama)
    with pytest.raises(ValueError, match="shape"):
        ours.get_act_patch_resid_pre(*arguments, by_prompt)
    with pytest.warns(cm.CellmechWarning, match="NaN 12 times"):
        assert ours.get_act_patch_resid_pre(*arguments, lambda logits: logits.sum() * torch.nan).isnan().all()
