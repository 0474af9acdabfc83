"""Logit attribution against the same parts taken by hand from plain transformers, and on a known wiring."""

import numpy as np
import oracle
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from support.plain_answers import captured

import cellmech as cm
from cellmech.engine.readouts import logit_parts
from cellmech.errors import InputError, NotApplicableError, ReadoutError
from cellmech.references.models import COUNTING

PAIR = cm.Pair.from_text("the color of apple is", "so the size of a pear is", " red", " blue")
CLOSE = {"atol": 2e-4, "rtol": 1e-3}
bridge_only = pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load these from a folder")


def frozen(norm, whole):
    """A norm with its divisor held, from its stored gain and epsilon."""
    centre = (lambda x: x - x.mean(-1, keepdim=True)) if isinstance(norm, torch.nn.LayerNorm) else (lambda x: x)
    gain = norm.weight + 1 if "Gemma" in type(norm).__name__ else norm.weight
    epsilon = getattr(norm, "eps", None) or norm.variance_epsilon
    return lambda part: gain * centre(part) / (centre(whole).square().mean() + epsilon).sqrt()


def by_hand(hf, pair):
    """What each head and MLP writes, from the modules' own outputs, and the model's logit difference."""
    ids, config = pair.clean.ids, hf.config
    final_norm = getattr(hf.base_model, "norm", None) or hf.base_model.ln_f
    (((final,), _),) = captured(hf, ids, [final_norm])
    direction = (hf.lm_head.weight[pair.answer] - hf.lm_head.weight[pair.foil]) / getattr(config, "logits_scaling", 1)
    normed, multiplier = frozen(final_norm, final[0, -1]), getattr(config, "residual_multiplier", 1)
    heads, mlps = [], []
    for layer, block in enumerate(oracle.blocks(hf)):
        projection, norm_after = oracle.projection(hf, layer), getattr(block, "post_feedforward_layernorm", None)
        mlp = norm_after or getattr(block, "mlp", None) or block.block_sparse_moe
        ((z,), attended), (_, added) = captured(hf, ids, [projection, mlp])
        alone = (torch.eye(4)[:, :, None] * z[0, -1].unflatten(0, (4, -1))).flatten(1)
        written = projection(alone) - projection(torch.zeros_like(alone))
        if norm_after:
            written = frozen(block.post_attention_layernorm, attended[0, -1])(written)
        heads.append(normed(multiplier * written) @ direction)
        mlps.append(normed(multiplier * added[0, -1]) @ direction)
    return torch.stack(heads), torch.stack(mlps), oracle.margin(hf, ids, pair)


@pytest.mark.parametrize(
    "architecture",
    ["llama", "gpt2", "olmoe", *(pytest.param(name, marks=bridge_only) for name in ("granitemoe", "gemma2", "olmo2"))],
)
def test_the_parts_are_those_of_plain_transformers_and_sum_to_the_whole(architecture, model_of, reference_of):
    model = model_of(architecture)
    heads, mlps, whole = by_hand(reference_of(architecture), PAIR.encode(oracle.encoder(model)))
    data = cm.attribute_logits(model, PAIR).data
    assert_allclose(data["written"], heads, **CLOSE)
    assert_allclose(data["mlp_written"], mlps, **CLOSE)
    assert_allclose([data["total"].sum(), data["logit_diff"]], whole, **CLOSE)
    assert (data["total"].sel(part="cap") != 0) == (architecture == "gemma2")
    assert (data["total"].sel(part="biases") != 0) == (architecture == "gpt2")


@pytest.mark.slow
@bridge_only
@pytest.mark.parametrize("architecture", ["gpt_neox", "gptj", "cohere", "deepseek_v2", "gpt_oss"])
def test_the_parts_sum_to_the_whole_in_other_families(architecture, model_of, reference_of):
    model = model_of(architecture)
    encoded = PAIR.encode(oracle.encoder(model))
    whole = oracle.margin(reference_of(architecture), encoded.clean.ids, encoded)
    assert_allclose(cm.attribute_logits(model, PAIR).data["total"].sum(), whole, **CLOSE)


def test_the_difference_is_clean_minus_corrupt_and_a_batch_keeps_pairs_apart(llama):
    pairs = [PAIR, cm.Pair.from_text("the size of pear is", "the size of plum is", " small", " red")]
    clean, corrupt, both = (cm.attribute_logits(llama, pairs, prompt=p) for p in ("clean", "corrupt", "difference"))
    for name in ("written_by_example", "mlp_written_by_example", "total_by_example", "logit_diff_by_example"):
        assert_allclose(both.data[name], clean.data[name] - corrupt.data[name], **CLOSE)
        assert_allclose(clean.data[name][1], cm.attribute_logits(llama, pairs[1]).data[name][0], **CLOSE)


def test_only_the_movers_of_counting_write_the_answer(wired, tmp_path):
    model = wired("counting")
    result = cm.attribute_logits(model, cm.counterfactuals(model, cm.generate(3, 3, 4), "both", "question"))
    shares = np.zeros(result.data["written"].shape)
    for number in (1, 2, 3):
        shares[COUNTING.heads[f"mover {number}"]] = 1 / 3
    assert_allclose(result.data["written"] / result.data["logit_diff"], shares, atol=0.01)
    result.save(tmp_path / "parts.nc")
    assert list(cm.load_result(tmp_path / "parts.nc").figures()) == ["heads", "strongest", "layers", "parts"]


def test_parts_that_miss_the_whole_are_refused(llama, monkeypatch):
    monkeypatch.setattr(logit_parts, "logit_scale", lambda model: 1.1)
    with pytest.raises(ReadoutError, match="the parts miss the model's logit difference"):
        cm.attribute_logits(llama, PAIR)


@pytest.mark.filterwarnings("ignore:Using one slow pass")
@pytest.mark.parametrize("hook", ["blocks.1.hook_resid_pre", "blocks.1.hook_attn_out"])
def test_a_hook_whose_work_would_go_to_an_mlp_is_refused(llama, hook):
    with llama.hooks(fwd_hooks=[(hook, lambda x, hook: x + 1)]), pytest.raises(ReadoutError, match="your hook on"):
        cm.attribute_logits(llama, PAIR)


@bridge_only
def test_a_model_whose_blocks_do_not_add_to_one_stream_is_refused(model_of):
    with pytest.raises(NotApplicableError, match="no final norm"):
        cm.attribute_logits(model_of("opt_post_norm"), PAIR)


def test_an_unknown_prompt_lists_the_choices(llama):
    with pytest.raises(InputError, match="clean, corrupt, difference"):
        cm.attribute_logits(llama, PAIR, prompt="both")
