"""The readouts of one generation, and the edits to it, against plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

import cellmech as cm
from cellmech.analyses.questions import observing
from cellmech.analyses.questions.attention import follow_attention, measure_attention, rank_table_heads
from cellmech.analyses.questions.depth import measure_depth
from cellmech.analyses.questions.experts import avoid, find_experts, reroute_experts
from cellmech.analyses.questions.input_design import compare_reasoning
from cellmech.analyses.questions.masking import hide, mask_table
from cellmech.analyses.questions.readouts import gathered_values, source_membership
from cellmech.analyses.questions.retrieval import rank_retrieval_heads
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.engine.backends.models import encoder_for
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run
from cellmech.errors import NotApplicableError
from cellmech.tasks.needles import hide_needles
from cellmech.tasks.questions import Limits, pose

LIMITS = Limits(answer=3, reasoning=4)
QUESTIONS = cm.generate(3, rows=(2, 3), columns=(2, 3), seed=5)
MOE = ("olmoe", "qwen3_moe", "deepseek_v2", "granitemoe")
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


class Plain:
    """Greedy decoding by whole passes of plain transformers, with segments found from the text alone."""

    def __init__(self, model, reference, question, reasoning=False):
        posed, encoder = pose(question, reasoning=reasoning, limits=LIMITS), encoder_for(model)
        self.tokens = encoder.encode(posed.prompt)
        ids = list(self.tokens.ids)
        for _ in range(posed.limit):
            self.output = reference(torch.tensor([ids]), output_attentions=True, output_hidden_states=True)
            ids.append(int(self.output.logits[0, -1].argmax()))
            text = encoder.decode(ids[len(self.tokens) :])
            if ids[-1] == 1 or (not reasoning and "\n" in text.lstrip()):
                break
        self.ids, self.steps = ids[:-1], slice(len(self.tokens) - 1, None)
        self.weights = torch.cat(self.output.attentions)[:, :, self.steps].numpy()

    def keys(self, label):
        start, end = self.tokens.text.spans[label]
        return [at for at, (left, right) in enumerate(self.tokens.offsets) if left < end and right > start]

    def ratio(self, label):
        on_prompt = self.weights[..., : len(self.tokens)].sum(-1)
        return (self.weights[..., self.keys(label)].sum(-1) / on_prompt).mean((1, 2))


def blocks_of(reference):
    return reference.transformer.h if hasattr(reference, "transformer") else reference.model.layers


def captured(reference, ids, modules):
    """What each module was given and what it returned, in one pass."""
    seen = []
    handles = [m.register_forward_hook(lambda _, given, out: seen.append((given, out))) for m in modules]
    reference(torch.tensor([ids]))
    for handle in handles:
        handle.remove()
    return seen


def test_ratios_and_entropy_equal_those_of_plain_attention(architecture, model_of, reference_of):
    model = model_of(architecture)
    data = measure_attention(model, QUESTIONS, limits=LIMITS).data
    assert_allclose(data["ratio_by_example"].sum("segment"), 1, rtol=1e-5)
    for index, question in enumerate(QUESTIONS):
        plain, own = Plain(model, reference_of(architecture), question), data.isel(example=index)
        for segment in ("system", "table", "question"):
            assert_allclose(own["ratio_by_example"].sel(segment=segment), plain.ratio(segment), **CLOSE)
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
        gathered = gathered_values(trace, layer, trace.attention(layer, rows), member)
        written = torch.einsum("sqhw,hwd->sqhd", gathered, runner.adapter.output_projection(layer)).detach()
        bias = (getattr(attentions[layer], "o_proj", None) or attentions[layer].c_proj).bias
        expected = output[0][0, plain.steps] - (0 if bias is None else bias)
        assert_allclose(written.sum((0, 2)), expected * multiplier, **CLOSE)
        assert_allclose(data["contribution"][layer], written.sum(2).norm(dim=-1).mean(1) / 4, **CLOSE)
        assert_allclose(heads["contribution"][layer], written[1].norm(dim=-1).mean(0), **CLOSE)


def test_the_lens_equals_plain_decoding_and_ends_at_the_logits(architecture, model_of, reference_of):
    model, reference = model_of(architecture), reference_of(architecture)
    plain = Plain(model, reference, QUESTIONS[0])
    data = measure_depth(model, QUESTIONS[:1], limits=LIMITS).data.sel(task="tables")
    final = plain.output.logits[0, plain.steps].log_softmax(-1)
    norm = reference.transformer.ln_f if architecture == "gpt2" else reference.model.norm
    scaling = getattr(reference.config, "logits_scaling", 1)
    for layer, hidden in enumerate(plain.output.hidden_states[1:-1]):
        lens = (reference.lm_head(norm(hidden[0, plain.steps])) / scaling).log_softmax(-1)
        common = [len({*a.topk(5)[1].tolist()} & {*b.topk(5)[1].tolist()}) for a, b in zip(lens, final, strict=True)]
        assert_allclose(data["kl"][layer], (final.exp() * (final - lens)).sum(-1).mean(), **CLOSE)
        assert_allclose(data["top_overlap"][layer], np.mean(common) / 5, **CLOSE)
    assert_allclose([data["kl"][-1], data["top_overlap"][-1]], [0, 1], atol=1e-5)


def test_expert_counts_equal_the_routers(architecture, model_of, reference_of):
    model, reference = model_of(architecture), reference_of(architecture)
    if architecture not in MOE:
        with pytest.raises(NotApplicableError):
            find_experts(model, QUESTIONS)
        with pytest.raises(NotApplicableError):
            reroute_experts(model, QUESTIONS, {0: [0]})
        return
    result = find_experts(model, QUESTIONS, limits=LIMITS)
    plain = Plain(model, reference, QUESTIONS[1])
    routers = [m for name, m in reference.named_modules() if name.endswith((".gate", ".router"))]
    expected = []
    for router, (given, _) in zip(routers, captured(reference, plain.ids, routers), strict=True):
        chosen = (given[0].reshape(len(plain.ids), -1) @ router.weight.T).topk(2).indices[plain.keys("table")]
        expected.append(np.bincount(chosen.flatten(), minlength=8) / chosen.numel())
    assert_allclose(result.data["share_by_example"].sel(task="tables").isel(example=1), expected)
    assert result.provenance["shared_experts"] == (architecture == "deepseek_v2")
    assert result.data["layer"][0] == (architecture == "deepseek_v2")


def test_batched_runs_equal_single_plain_ones(architecture, model_of):
    model = model_of(architecture)
    together = compare_reasoning(model, QUESTIONS, limits=LIMITS).data
    with working_in(Workspace(Runner(model, packed=False))):
        alone = compare_reasoning(model, QUESTIONS[1:2], limits=LIMITS).data
    names = ["ratio_by_example", "response"]
    xr.testing.assert_allclose(together[names].isel(example=[1]), alone[names], atol=1e-4)


def test_reasoning_from_a_shared_table_equals_plain_attention(llama, reference_of):
    data = compare_reasoning(llama, QUESTIONS[:1], limits=LIMITS).data.sel(steps="all tokens")
    plain = Plain(llama, reference_of("llama"), QUESTIONS[0], reasoning=True)
    assert_allclose(data["ratio"].sel(style="chain of thought"), plain.ratio("table"), **CLOSE)


def test_the_grid_holds_each_cells_attention(llama, reference_of):
    data = follow_attention(llama, QUESTIONS[0], limits=LIMITS).data
    plain = Plain(llama, reference_of("llama"), QUESTIONS[0])
    for row, column in [(-1, 1), (1, 0)]:
        expected = plain.weights[..., plain.keys(("cell", row, column))].sum(-1).mean(1)
        assert_allclose(data["attention"].sel(row=row, column=column), expected, **CLOSE)
    assert data["text"].sel(row=1, column=0) == QUESTIONS[0].table.rows[1][0]


@pytest.mark.parametrize("packed", [True, False])
def test_a_table_masked_before_every_softmax_cannot_reach_the_answer(architecture, packed, model_of):
    runner = Runner(model_of(architecture), packed=packed)
    tokens = runner.encoder.encode(pose(QUESTIONS[0]).prompt)
    table, other = tokens.touching("table"), list(tokens.ids)
    other[table.start : table.stop] = reversed(other[table.start : table.stop])

    def leak(when, layers):
        runs = [Run(ids, hide(table, layers, when, "all")) for ids in (tokens.ids, other)]
        first, second = runner.logits([one.trace for one in generate(runner, runs, [2, 2])])
        return (first - second).abs().max()

    assert leak("before-softmax", range(3)) < 1e-4
    assert leak("before-softmax", range(2)) > 1e-2
    assert leak("after-softmax", range(3)) > 1e-2


@pytest.mark.parametrize("readers", ["all", "after-table"])
def test_masking_equals_a_mask_given_to_transformers(readers, llama, reference_of):
    options = {"bands": {"all": range(3)}, "when": "before-softmax", "readers": readers, "limits": LIMITS}
    data = mask_table(llama, QUESTIONS[:1], **options).data
    plain = Plain(llama, reference_of("llama"), QUESTIONS[0])
    table, ids = plain.keys("table"), torch.tensor([plain.tokens.ids])
    mask = torch.full((len(plain.tokens),) * 2, -1e30).triu(1)
    mask[0 if readers == "all" else table[-1] + 1 :, table] = -1e30
    clean = plain.output.logits[0, len(plain.tokens) - 1].log_softmax(-1)
    masked = reference_of("llama")(ids, attention_mask=mask[None, None]).logits[0, -1].log_softmax(-1)
    assert_allclose(data["divergence"], [0, (clean.exp() * (clean - masked)).sum()], **CLOSE)


def test_masking_after_the_softmax_equals_zeroing_in_a_hook(llama):
    data = mask_table(llama, QUESTIONS[:1], bands={"middle": [1]}, limits=LIMITS).data
    tokens = encoder_for(llama).encode(pose(QUESTIONS[0]).prompt)
    ids, table = torch.tensor([tokens.ids]), torch.tensor(tokens.touching("table"))
    hooks = [("blocks.1.attn.hook_pattern", lambda pattern, hook: pattern.index_fill(-1, table, 0))]
    with torch.no_grad():
        clean, masked = (llama.run_with_hooks(ids, fwd_hooks=h)[0, -1].log_softmax(-1) for h in ([], hooks))
    assert_allclose(data["divergence"].sel(condition="middle"), (clean.exp() * (clean - masked)).sum(), **CLOSE)


@pytest.mark.parametrize("architecture", MOE)
def test_rerouting_moves_table_tokens_alone_off_the_experts(architecture, model_of):
    model = model_of(architecture)
    runner = Runner(model)
    tokens = runner.encoder.encode(pose(QUESTIONS[0]).prompt)
    table = list(tokens.touching("table"))
    (clean,) = runner.run([Run(tokens.ids, keep=EVERYTHING)])
    banned = clean["experts", 1][table].flatten().bincount().topk(2).indices
    edits = avoid(tokens.touching("table"), {1: banned.tolist()})
    (rerouted,) = runner.run([Run(tokens.ids, edits, keep=EVERYTHING)])
    outside = np.setdiff1d(range(len(tokens)), table)
    assert not torch.isin(rerouted["experts", 1][table], banned).any()
    assert torch.equal(rerouted["experts", 1][outside].sort()[0], clean["experts", 1][outside].sort()[0])

    data = reroute_experts(model, QUESTIONS[:1], {1: banned.tolist()}, controls=2, limits=LIMITS).data
    before, after = runner.logits([clean, rerouted]).log_softmax(-1)
    own = data.sel(condition="table experts")
    assert_allclose(own["divergence"], (before.exp() * (before - after)).sum(), rtol=1e-2, atol=1e-6)
    assert_allclose(own["displaced"], torch.isin(clean["experts", 1][table], banned).float().mean(), **CLOSE)
    assert own["divergence"] > 0


def test_retrieval_scores_equal_those_of_plain_attention(llama, reference_of):
    ranking, encoder = rank_retrieval_heads(llama, 6, sentences=1), encoder_for(llama)
    for index, needle in enumerate(hide_needles(6, 1)):
        prompt = encoder.encode(needle.prompt)
        ids = encoder.encode(needle.prompt, f" {needle.password}").ids
        output, copied = reference_of("llama")(torch.tensor([ids]), output_attentions=True), []
        for at in range(len(prompt), len(ids)):
            sources = [key for key in prompt.touching("needle") if ids[key] == ids[at]]
            assert sources
            copied.append(np.isin(torch.cat(output.attentions)[:, :, at - 1].argmax(-1), sources))
        own = ranking.data.isel(example=index)
        said = output.logits[0, len(prompt) - 1 : -1].argmax(-1).numpy() == ids[len(prompt) :]
        assert_allclose(own["pointing_by_example"], np.mean(copied, axis=0), atol=1e-6)
        assert_allclose(own["score_by_example"], np.mean(copied * said[:, None, None], axis=0), atol=1e-6)
    assert ranking.data["pointing"].max() > 0


def test_final_answer_attention_is_that_of_the_answers_own_steps(llama, reference_of, monkeypatch):
    """A random model never writes an answer, so this one is made to."""
    encoder, script = encoder_for(llama), " It is so.\nAnswer: red\n"
    forced = encoder.tokenizer(script, add_special_tokens=False, return_offsets_mapping=True)
    posed = pose(QUESTIONS[0], reasoning=True)
    prompt = encoder.encode(posed.prompt)

    def scripted(runner, traces, limits, done):
        (generation,) = generate(runner, [Run([*prompt.ids, *forced["input_ids"][:-1]], keep=EVERYTHING)], [1])
        return [replace(generation, tokens=forced["input_ids"], text=script, finished=done(script))]

    monkeypatch.setattr(observing, "decode", scripted)
    data = compare_reasoning(llama, QUESTIONS[:1], limits=LIMITS).data.sel(style="chain of thought")
    ids = torch.tensor([[*prompt.ids, *forced["input_ids"]]])
    weights = torch.cat(reference_of("llama")(ids, output_attentions=True).attentions)
    start = script.index("red")
    steps = [n for n, (left, right) in enumerate(forced["offset_mapping"]) if left < start + 3 and right > start]
    weights = weights[:, :, [len(prompt) - 1 + step for step in steps], : len(prompt)]
    expected = (weights[..., list(prompt.touching("table"))].sum(-1) / weights.sum(-1)).mean((1, 2))
    assert_allclose(data["ratio"].sel(steps="final answer"), expected, **CLOSE)
