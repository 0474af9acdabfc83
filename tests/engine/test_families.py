"""Every tiny family gives the numbers of plain transformers, on the engine that docs/models.md says it gets."""

import warnings
from pathlib import Path

import oracle
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from support.families import FAMILIES, FAST, UNLOADABLE, table
from support.patching import usable
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain, captured
from transformers import DynamicCache

import cellmech as cm
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run
from cellmech.errors import ModelError, NotApplicableError, ReadoutError

QUESTION = QUESTIONS[0]
SEGMENTS = ["table", "question"]


def check_regions(model, hf, pair):
    """Returns the engine that ran."""
    result, encoded = cm.patch_regions(model, [pair], min_gap=0), pair.encode(oracle.encoder(model))
    clean = oracle.run(hf, encoded.clean.ids)[1]["residual"]
    for layer, region in [(0, 12), (1, 12), (1, 15), (2, 15)]:
        span = list(encoded.regions()[region])
        patch = {layer: oracle.write(span, clean[layer][span])}
        expected = oracle.margin(hf, encoded.corrupt.ids, encoded, residual=patch)
        assert result.data["logit_diff"].sel(layer=layer, region=region) == pytest.approx(expected, abs=1e-4)
    return result.provenance["engine"]


def check_heads(model, hf, pair):
    found, encoded = cm.patch_heads(model, [pair], min_gap=0).data["logit_diff"], pair.encode(oracle.encoder(model))
    clean = oracle.run(hf, encoded.clean.ids)[1]["z"]
    for layer, head in [(0, 3), (1, 0), (2, 2)]:
        patch = {layer: oracle.write((-1, head), clean[layer][-1, head])}
        expected = oracle.margin(hf, encoded.corrupt.ids, encoded, z=patch)
        assert found.sel(layer=layer, head=head) == pytest.approx(expected, abs=1e-4)


def check_generation(model, hf):
    """The prompts share a beginning. One stays under the threshold of LongRoPE, one crosses it and one is past it."""
    prompts = [range(5, 5 + tiny.LONG_ROPE_FROM + more) for more in (-20, -1, 9)]
    runner = Runner(model)
    generations = generate(runner, [Run(ids, shared=12) for ids in prompts], [4] * 3, done=lambda text: False)
    for prompt, generation in zip(prompts, generations, strict=True):
        read = [*prompt, *generation.tokens[:-1]]
        steps = [oracle.run(hf, read[:end])[0].logits[0, -1] for end in range(len(prompt), len(read) + 1)]
        assert generation.tokens == [int(logits.argmax()) for logits in steps]
        assert_allclose(runner.logits([generation.opening, generation.trace]), torch.stack(steps)[[0, -1]], **CLOSE)


def check_lens(model, hf, plain):
    """The lens of a layer is what the model says when its last block gives that layer's output."""
    found = cm.measure_depth(model, [QUESTION], limits=LIMITS).data["kl"].sel(task="tables")
    final, blocks = plain.output.logits[0, plain.steps].log_softmax(-1), oracle.blocks(hf)
    for layer, (_, output) in enumerate(captured(hf, plain.ids, blocks)):
        with blocks[-1].register_forward_hook(lambda *_, output=output: output):
            lens = hf(torch.tensor([plain.ids])).logits[0, plain.steps].log_softmax(-1)
        assert_allclose(found[layer], (final.exp() * (final - lens)).sum(-1).mean(), **CLOSE)


def check_attention(model, hf, plain):
    found = cm.measure_attention(model, [QUESTION], limits=LIMITS).data["ratio"].sel(segment=SEGMENTS)
    assert_allclose(found.transpose("segment", "layer"), [plain.ratio(segment) for segment in SEGMENTS], **CLOSE)


def values_of(hf, ids):
    """Each layer's values, as [head, key, width]."""
    heads, attentions = hf.config.num_attention_heads, [oracle.attention(hf, layer) for layer in range(3)]
    if hasattr(attentions[0], "kv_b_proj"):
        expanded = captured(hf, ids, [attention.kv_b_proj for attention in attentions])
        return [both.view(len(ids), heads, -1)[..., -hf.config.v_head_dim :].transpose(0, 1) for _, both in expanded]
    cache = hf(torch.tensor([ids]), past_key_values=DynamicCache(), use_cache=True).past_key_values
    return [layer.values[0].repeat_interleave(heads // layer.values.shape[1], dim=0) for layer in cache.layers]


def check_contribution(model, hf, plain):
    by_head = cm.rank_table_heads(model, [QUESTION], limits=LIMITS).data["contribution"]
    found = cm.measure_attention(model, [QUESTION], limits=LIMITS).data["contribution"]
    outputs = captured(hf, plain.ids, [oracle.projection(hf, layer) for layer in range(3)])
    for layer, (values, (_, output)) in enumerate(zip(values_of(hf, plain.ids), outputs, strict=True)):
        block, projection, whole = oracle.blocks(hf)[layer], oracle.projection(hf, layer), output[0, plain.steps]
        gain = getattr(hf.config, "residual_multiplier", 1)
        if hasattr(block, "post_feedforward_layernorm"):
            # In these families `post_attention_layernorm` is an RMS norm of what attention writes.
            gain = block.post_attention_layernorm(whole) / whole
        for segment in SEGMENTS:
            keys = plain.keys(segment)
            z = (torch.from_numpy(plain.weights[layer][..., keys]) @ values[:, keys]).transpose(0, 1)
            each_alone = (torch.eye(len(values))[:, None, :, None] * z).flatten(2)
            written = (projection(each_alone) - projection(0 * each_alone)) * gain
            expected = written.sum(0).norm(dim=-1).mean() / len(values)
            assert_allclose(found.sel(layer=layer, origin=segment), expected, **CLOSE)
            if segment == "table":
                assert_allclose(by_head.sel(layer=layer), written.norm(dim=-1).mean(-1), **CLOSE)


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_a_family_equals_transformers_on_the_engine_that_the_docs_name(name, folder_of, reference_of):
    family = FAMILIES[name]
    engine = family.hooked if tiny.HOOKED else family.bridge
    if engine == UNLOADABLE:
        with pytest.raises(ModelError):
            cm.load_model(folder_of(name))
        return
    model, hf = cm.load_model(folder_of(name)), reference_of(name)
    (pair,), plain = usable(model, hf, "column", "question"), Plain(model, hf, QUESTION)
    checks = {
        "heads": lambda: check_heads(model, hf, pair),
        "generation": lambda: check_generation(model, hf),
        "lens": lambda: check_lens(model, hf, plain),
        "attention": lambda: check_attention(model, hf, plain),
        "contribution": lambda: check_contribution(model, hf, plain),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("error" if engine == FAST else "ignore", "Using one slow pass")
        assert check_regions(model, hf, pair) == ("packed" if engine == FAST else "plain")
        for what, check in checks.items():
            if what in family.lacks:
                with pytest.raises((NotApplicableError, ReadoutError)):
                    check()
            else:
                check()


def test_the_docs_table_is_the_one_that_is_tested():
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    assert FAMILIES.keys() == tiny.FAMILIES.keys()
    assert f"\n{table()}\n\n" in page, "replace it with the output of `python tests/support/families.py`"
