from dataclasses import replace

import numpy as np
import torch
import xarray as xr
from numpy.testing import assert_allclose
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain
from support.questions import FACT, OPEN, SHORT

import cellmech as cm
from cellmech.analyses.questions import observing
from cellmech.analyses.questions.input_design import compare_designs, compare_formats, compare_reasoning, twin_distance
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.engine.backends.models import encoder_for
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run
from cellmech.tasks.questions import Answer, Posed, pose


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


def test_a_question_too_long_in_one_format_is_left_out_of_both(llama):
    wide = replace(OPEN, id="wide", table=cm.Table(("a", "b"), [("&" * 1000, "China")]))
    result = compare_formats(llama, [OPEN, wide, FACT], limits=SHORT)
    assert list(result.excluded) == ["wide"]
    assert result.data["example"].to_numpy().tolist() == ["open", "fact"]


def test_each_design_responds_as_it_does_alone(llama):
    data = compare_designs(llama, QUESTIONS[:2], limits=LIMITS).data
    for format in ("markdown", "html"):
        with working_in(Workspace(Runner(llama, packed=False))):
            alone = compare_reasoning(llama, QUESTIONS[:2], format=format, limits=LIMITS).data
        xr.testing.assert_equal(data["response"].sel(format=format, drop=True), alone["response"])
    assert len(set(data["response"].to_numpy().ravel())) > 2


def test_the_gain_from_reasoning_is_each_formats_own(llama, monkeypatch):
    """A random model is never right, so it is scored as right in Markdown directly, and once in HTML with reasoning."""

    def read(posed, *_):
        in_html = posed.format == "html" and posed.reasoning and posed.question.id == "open"
        return Answer("right" if in_html or (posed.format == "markdown" and not posed.reasoning) else "wrong")

    monkeypatch.setattr(Posed, "read", read)
    result = compare_designs(llama, [OPEN, FACT], limits=SHORT)
    assert result.data["accuracy"].transpose("format", "style").to_numpy().tolist() == [[1, 0], [0, 0.5]]
    assert result.data["gain"].sel(format=["markdown", "html"]).to_numpy().tolist() == [-1, 0.5]
    assert [list(bar.y) for bar in result.figure().data] == [[1, 0], [0, 0.5]]


def test_twin_distance_runs_from_no_mark_of_the_format_to_nothing_else():
    states, tables = np.random.default_rng(0).normal(size=(8, 16)), list("abcdefgh")
    assert_allclose(twin_distance(np.stack([states, states]), tables), 0, atol=1e-6)
    assert_allclose(twin_distance(np.stack([states, states + 1000]), tables), 1, atol=1e-2)
