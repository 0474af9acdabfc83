from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain, captured
from support.questions import FACT, OPEN, SHORT, SUM

import cellmech as cm
from cellmech.analyses.questions.attention import measure_attention, rank_table_heads
from cellmech.analyses.questions.attention_answers import match_attention
from cellmech.analyses.questions.readouts import source_membership
from cellmech.engine.readouts.contributions import gathered_values
from cellmech.engine.readouts.projection import output_projection
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run
from cellmech.errors import NoExamplesError


def blocks_of(reference):
    return reference.transformer.h if hasattr(reference, "transformer") else reference.model.layers


def test_ratios_and_entropy_equal_those_of_plain_attention(architecture, model_of, reference_of):
    model = model_of(architecture)
    data = measure_attention(model, QUESTIONS, limits=LIMITS).data
    assert_allclose(data["ratio_by_example"].sum("segment"), 1, rtol=1e-5)
    for index, question in enumerate(QUESTIONS):
        plain, own = Plain(model, reference_of(architecture), question), data.isel(example=index)
        for segment in ("system", "table", "question"):
            assert_allclose(own["ratio_by_example"].sel(segment=segment), plain.ratio(segment), **CLOSE)
        before = plain.weights[..., : plain.keys("table")[0]].sum(-1)
        on_prompt = plain.weights[..., : len(plain.tokens)].sum(-1)
        assert_allclose(own["system_prompt_ratio_by_example"], (before / on_prompt).mean((1, 2)), **CLOSE)
        within = plain.weights[..., plain.keys("table")].sum(1)
        within /= within.sum(-1, keepdims=True)
        assert_allclose(own["entropy_by_example"], -(within * np.log(within)).sum(-1).mean(-1), **CLOSE)


def test_contributions_sum_to_the_attention_output(architecture, model_of, reference_of):
    model, reference = model_of(architecture), reference_of(architecture)
    plain, runner = Plain(model, reference, QUESTIONS[0]), Runner(model)
    attentions = [getattr(block, "self_attn", None) or block.attn for block in blocks_of(reference)]
    multiplier = getattr(reference.config, "residual_multiplier", 1)
    (trace,) = runner.run([Run(plain.ids, keep=EVERYTHING)])
    rows, member = range(len(trace))[plain.steps], source_membership(plain.tokens, trace)
    data = measure_attention(model, QUESTIONS[:1], limits=LIMITS).data
    heads = rank_table_heads(model, QUESTIONS[:1], limits=LIMITS).data
    assert member[-1].any(), "some keys must be generated tokens"
    for layer, (_, output) in enumerate(captured(reference, plain.ids, attentions)):
        gathered = gathered_values(trace["value", layer], trace.attention(layer, rows), member)
        written = torch.einsum("sqhw,hwd->sqhd", gathered, output_projection(runner.adapter, layer)).detach()
        bias = (getattr(attentions[layer], "o_proj", None) or attentions[layer].c_proj).bias
        expected = output[0][0, plain.steps] - (0 if bias is None else bias)
        assert_allclose(written.sum((0, 2)), expected * multiplier, **CLOSE)
        assert_allclose(data["contribution"][layer], written.sum(2).norm(dim=-1).mean(1) / 4, **CLOSE)
        assert_allclose(heads["contribution"][layer], written[1].norm(dim=-1).mean(0), **CLOSE)


def test_the_system_prompts_contribution_is_that_of_the_tokens_before_the_table(llama, reference_of):
    reference = reference_of("llama")
    plain, attentions = Plain(llama, reference, QUESTIONS[0]), [block.self_attn for block in blocks_of(reference)]
    found = measure_attention(llama, QUESTIONS[:1], limits=LIMITS).data["system_prompt_contribution"]
    before, heads = plain.keys("table")[0], reference.config.num_attention_heads
    for layer, (_, values) in enumerate(captured(reference, plain.ids, [one.v_proj for one in attentions])):
        values = values[0, :before].unflatten(-1, (-1, attentions[layer].head_dim))
        values = values.repeat_interleave(heads // values.shape[1], dim=1)
        gathered = torch.einsum("hqk,khw->qhw", torch.from_numpy(plain.weights[layer, ..., :before]), values)
        written = gathered.flatten(1) @ attentions[layer].o_proj.weight.T
        assert_allclose(found[layer], written.norm(dim=-1).mean() / heads, **CLOSE)


@pytest.mark.parametrize(
    ("template", "support"),
    [
        (tiny.CHAT_TEMPLATE, "chat"),
        (None, "plain text"),
        (
            "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.CHAT_TEMPLATE,
            "chat without a system role",
        ),
    ],
)
def test_any_chat_template_runs_and_is_recorded(template, support, llama, monkeypatch):
    monkeypatch.setattr(llama.tokenizer, "chat_template", template)
    result = measure_attention(llama, [OPEN, FACT], limits=SHORT)
    assert result.settings["chat"] == support
    assert (result.data["ratio"] > 0).all()
    assert_allclose(result.data["ratio"].sum("segment"), 1, rtol=1e-5)
    assert result.data["count"].sel(ending="cut off") == 2


def test_what_cannot_be_used_is_excluded_and_counted(llama):
    long = replace(OPEN, id="long", table=cm.Table(("a", "b"), [("China", "x y z " * 700)]))
    result = measure_attention(llama, [OPEN, long, SUM], limits=SHORT)
    assert result.data["example"].to_numpy().tolist() == ["open"]
    assert "longer than the model's context" in result.excluded["long"]
    assert result.excluded["sum"] == "has no table"
    assert match_attention(llama, [OPEN, FACT], limits=SHORT).excluded == {"fact": "its answer is not one cell"}
    with pytest.raises(NoExamplesError, match="1 x has no table"):
        measure_attention(llama, [SUM])
