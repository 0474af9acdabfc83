"""Prompts, the reading of responses, bad input, and the arithmetic between records and results."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import cellmech as cm
from cellmech.analyses.questions import attention_answers
from cellmech.analyses.questions.attention import measure_attention, rank_table_heads
from cellmech.analyses.questions.attention_answers import hit_and_chance, lowest_band, match_attention
from cellmech.analyses.questions.depth import first_layer, measure_depth
from cellmech.analyses.questions.experts import find_experts, random_experts, reroute_experts
from cellmech.analyses.questions.input_design import compare_formats, twin_distance
from cellmech.analyses.questions.masking import mask_table, quarters
from cellmech.analyses.questions.retrieval import compare_retrieval_heads, rank_retrieval_heads
from cellmech.errors import InputError, NoExamplesError
from cellmech.figures.registry import view
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.statistics import drawn_auroc, summarise
from cellmech.study.settings import settings_for
from cellmech.study.steps.closer_look import thinned
from cellmech.tables.formats import FORMATS, render
from cellmech.tables.table import Merge
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.questions import SEGMENTS, Limits, pose, reasoning_ended, segment_of_tokens
from cellmech.tasks.tokens import Encoder

TABLE = cm.Table(("nation", "gold"), (("China", "1,300"), ("Japan", "7")), title="Medals")
OPEN = Question("open", "wtq", "Who won most?", ("China",), TABLE)
LIST = Question("list", "wtq", "Who took part?", ("China", "Japan"), TABLE)
FACT = Question("fact", "tabfact", "Japan won 7.", ("1",), TABLE)
SUM = Question("sum", "gsm8k", "What is 1,000 and 18?", ("1018",))
SHORT = Limits(2, 2)


@pytest.mark.parametrize(
    ("question", "reasoning", "response", "outcome", "said"),
    [
        (OPEN, False, " China\nor Japan", "right", "China"),
        (OPEN, False, "\n**China**.", "right", "**China**."),
        (OPEN, False, " The answer is China.", "right", "China."),
        (OPEN, False, " Japan\nThe answer is China", "wrong", "Japan"),
        (OPEN, False, " \n", "no final answer", ""),
        (OPEN, False, " |", "no final answer", ""),
        (LIST, False, " Japan | China", "right", "Japan | China"),
        (LIST, False, " Japan", "wrong", "Japan"),
        (FACT, False, " True, it did.", "right", "True"),
        (OPEN, True, " So.\nAnswer: The nation is China.", "in a sentence", "The nation is China."),
        (OPEN, True, " So.\nAnswer: The nation is Japan.", "wrong", "The nation is Japan."),
        (FACT, False, " false", "wrong", "false"),
        (FACT, False, " The statement is true", "right", "true"),
        (FACT, False, " That is not true", "wrong", "not true"),
        (FACT, False, " That isn't true", "wrong", "isn't true"),
        (FACT, True, " So.\nAnswer: <true or false>", "no final answer", ""),
        (FACT, True, " So.\nAnswer: **False**, as row 2 shows.", "wrong", "False"),
        (FACT, False, " China won", "no final answer", ""),
        (OPEN, True, " To find the answer:\n1. Look.\nAnswer: China\n", "right", "China"),
        (OPEN, True, " Not Japan.\n**Final Answer:** China\n", "right", "China"),
        (OPEN, True, " The answer is in row 1.\nSo the answer is China.", "right", "China."),
        (OPEN, True, " China has the most.", "no final answer", ""),
        (SUM, True, " 1000 + 18\n#### $1,018.", "right", "1,018"),
        (SUM, True, " It is 1018.", "no final answer", ""),
    ],
)
def test_the_final_answer_is_read_by_one_rule(question, reasoning, response, outcome, said):
    answer = pose(question, reasoning=reasoning).read(response)
    assert (answer.outcome, response[slice(*answer.span)]) == (outcome, said)


@pytest.mark.parametrize(("format", "said"), [("html", "AT&amp;T\\|x"), ("markdown", "AT&T\\|x")])
def test_a_cell_copied_with_its_escapes_is_right(format, said):
    assert pose(Question("q", "generated", "?", ("AT&T|x",), OPEN.table), format).read(said).outcome == "right"


@pytest.mark.parametrize("format", FORMATS)
def test_quotes_and_backslashes_copied_from_any_format_are_right(format):
    text = 'the "A" \\ side'
    written = render(cm.Table(("song", "year"), ((text, "1"),)), format)
    copied = written[slice(*written.spans["cell", 0, 0])]
    assert pose(Question("q", "generated", "?", (text,), TABLE), format).read(copied).items == (text,)


def test_a_count_that_equals_a_cell_is_no_lookup():
    counted = Question("count", "wtq", "How many races did Japan enter?", ("7",), TABLE)
    assert counted.answer_cell is None and replace(counted, question="What is Japan's gold?").answer_cell == (1, 1)


@pytest.mark.parametrize(("format", "cells"), [("html", 6), ("markdown", 8)])
def test_a_merged_cell_counts_as_often_as_it_is_written(format, cells, llama):
    table = cm.Table(("team", "city"), [(name, "Oslo") for name in "abc"], merges=[Merge(0, 1, 2, 1)])
    data = match_attention(llama, [Question("q", "wtq", "Where?", ("Oslo",), table)], format=format, limits=SHORT).data
    assert float(data["answer_chance"].sel(top=1)) == pytest.approx((cells - 5) / cells)


def test_depth_counts_the_responses_that_were_cut_off(llama):
    result = measure_depth(llama, [OPEN, FACT], [SUM], limits=SHORT)
    assert result.data["count"].sel(ending="cut off").to_numpy().tolist() == [2, 1]
    assert "1 of 1 responses" in view(result).finding(result)


def test_arithmetic_ends_only_at_its_own_marker():
    assert not reasoning_ended("Answer: 18\n", arithmetic=True) and reasoning_ended("#### 18\n", arithmetic=True)


def test_an_unfinished_answer_is_cut_off_even_if_it_looks_right():
    assert pose(OPEN).read(" China", finished=False).outcome == "cut off"
    texts = ("So.\n", "So.\nAnswer:\n", "Answer: Chi", "Answer:\nChina\n", "#### 1. Find the row\n")
    assert [reasoning_ended(text) for text in texts] == [False, False, False, True, False]
    assert not reasoning_ended("#### 10", arithmetic=True)


@pytest.mark.parametrize("style", ["byte-level", "sentencepiece"])
@pytest.mark.parametrize("form", ["markdown", "html", "csv", "json"])
def test_each_token_lies_in_the_segment_that_holds_its_text(style, form):
    hostile = replace(OPEN, table=replace(TABLE, title="Medals <|end|>"))
    encoder = Encoder(tiny.tokenizer(style))
    tokens = encoder.encode(pose(hostile, form).prompt)
    segment = segment_of_tokens(tokens)
    text = {name: encoder.decode(np.array(tokens.ids)[segment == at]) for at, name in enumerate(SEGMENTS)}
    words = {"system": "careful", "table": "Japan", "question": "Who won", "template": "assistant\n"}
    for name, word in words.items():
        assert [other for other in SEGMENTS if word in text[other].replace("▁", " ")][-1] == name
    assert tokens.ids.count(1) == 2, "only the template ends a turn"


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


def test_a_question_too_long_in_one_format_is_left_out_of_both(llama):
    wide = replace(OPEN, id="wide", table=cm.Table(("a", "b"), [("&" * 1000, "China")]))
    result = compare_formats(llama, [OPEN, wide, FACT], limits=SHORT)
    assert list(result.excluded) == ["wide"]
    assert result.data["example"].to_numpy().tolist() == ["open", "fact"]


@pytest.mark.parametrize(
    "call",
    [
        lambda model: measure_attention(model, ["a question"]),
        lambda model: measure_attention(model, [OPEN, OPEN]),
        lambda model: measure_attention(model, [OPEN], format="yaml"),
        lambda model: measure_attention(model, [OPEN], limits=Limits(0, 5)),
        lambda model: match_attention(model, [OPEN], layers=[3]),
        lambda model: match_attention(model, [OPEN], cells=0),
        lambda model: mask_table(model, [OPEN], when="never"),
        lambda model: mask_table(model, [OPEN], bands={"none": []}),
        lambda model: mask_table(model, [OPEN], bands={"far": [9]}),
        lambda model: measure_depth(model, [OPEN], kl_threshold=0),
        lambda model: compare_formats(model, [OPEN], ("csv", "csv")),
        lambda model: find_experts(model, [OPEN], count=9),
        lambda model: reroute_experts(model, [OPEN], {0: range(7)}),
        lambda model: reroute_experts(model, [OPEN], {0: [8]}),
        lambda model: rank_retrieval_heads(model, 0),
    ],
)
def test_bad_arguments_are_refused(call, model_of):
    with pytest.raises(InputError):
        call(model_of("olmoe"))


def test_hits_follow_the_attended_cell_and_the_response(llama, monkeypatch):
    """Cells are nation, gold, China, 1,300, Japan and 7. Each question's attention is on one of them."""
    cases = [(2, "China"), (2, "China"), (2, "Japan"), (4, "Japan"), (4, "nothing")]
    questions = [replace(OPEN, id=str(at)) for at in range(len(cases))]
    rows = [
        {
            "cells": np.array([(row, column) for row in (-1, 0, 1) for column in (0, 1)]),
            "cell_attention": np.tile(np.eye(6)[cell] * 0.4 + 0.1, (3, 1)),
            "cell_tokens": np.array([1, 1, 2, 4, 1, 1]),
            "entropy": np.array([2.0, 1.0, 2.0]),
            "table_tokens": 20,
            "items": np.array([said]),
            "outcome": "right" if said == "China" else "wrong",
        }
        for cell, said in cases
    ]
    ids = [question.id for question in questions]
    monkeypatch.setattr(attention_answers, "observe", lambda *_: [Records(ids, ids, rows)])
    result = match_attention(llama, questions)
    first = result.data.sel(top=1)
    expected = {
        "response_hit": 3 / 5,
        "response_chance": 4 / 5 / 6,
        "answer_hit": 3 / 5,
        "answer_chance": 1 / 6,
        "accuracy_given_hit": 2 / 3,
        "accuracy_given_miss": 0,
        "miss_among_errors": 2 / 3,
        "focus_chance": 0.2,
    }
    assert {name: float(first[name]) for name in expected} == pytest.approx(expected)
    assert_allclose(first["focus"], (3 * 0.5 + 2 * 0.1) / 5)
    assert first["auroc"].sel(signal="right cell") == pytest.approx(5 / 6)
    assert result.settings["layers"] == [1]
    assert result.data["answer_chance"].sel(top=20) == 1


def test_chance_is_that_of_random_cells():
    random, holding = np.random.default_rng(0), np.arange(12) < 3
    hits, chances = zip(*(hit_and_chance(random.random(12), holding, 4) for _ in range(3000)), strict=True)
    assert np.mean(hits) == pytest.approx(chances[0], abs=0.03)


def test_an_example_with_no_score_takes_no_part_in_the_auroc():
    records = Records(list("abcd"), list("abcd"))
    areas = drawn_auroc(records.array([1, np.nan, 0, 2]), records.array([True, True, False, False]))
    assert summarise("x", areas)["x"] == 0.5


def test_auroc_equals_scikit_learns():
    random, ids = np.random.default_rng(0), [str(at) for at in range(40)]
    labels = random.random(40) < 0.4
    scores, records = (labels + 2 * random.random(40)).round(1), Records(ids, ids)
    found = summarise("x", drawn_auroc(records.array(scores), records.array(labels)))
    assert found["x_low"] < found["x"] < found["x_high"]
    assert found["x"] == pytest.approx(roc_auc_score(labels, scores))


def test_layers_are_chosen_by_the_stated_rules():
    assert lowest_band(abs(np.arange(32) - 12.5)) == list(range(10, 16))
    assert list(quarters(24).values()) == [range(at, at + 6) for at in (0, 6, 12, 18)]
    for depth in range(1, 12):
        assert [layer for band in quarters(depth).values() for layer in band] == list(range(depth))
    settled = xr.DataArray([[False, True, False, True], [False] * 4], {"case": [0, 1], "layer": range(4)})
    assert first_layer(settled).to_numpy().tolist() == [1, 3]


def test_depth_is_read_from_each_tasks_own_curve(llama):
    data = measure_depth(llama, [OPEN, FACT], [SUM], kl_threshold=0.5, limits=SHORT).data
    alone = measure_depth(llama, [OPEN, FACT], limits=SHORT).data
    assert_allclose(data["kl"].sel(task="tables"), alone["kl"].sel(task="tables"), atol=1e-5)
    for task in ("tables", "maths"):
        own = data.sel(task=task)
        expected = [np.argmax(own["top_overlap"].to_numpy() > 0.3), np.argmax(own["kl"].to_numpy() < 0.5)]
        assert own["depth"].sel(rule=["overlap", "kl"]).to_numpy().tolist() == expected


def test_twin_distance_runs_from_no_mark_of_the_format_to_nothing_else():
    states, tables = np.random.default_rng(0).normal(size=(8, 16)), list("abcdefgh")
    assert_allclose(twin_distance(np.stack([states, states]), tables), 0, atol=1e-6)
    assert_allclose(twin_distance(np.stack([states, states + 1000]), tables), 1, atol=1e-2)


def test_expert_overlap_and_entropy_follow_from_the_shares(model_of):
    data = find_experts(model_of("olmoe"), cm.generate(4, 2, 2), [SUM], count=3, limits=SHORT).data
    for layer in range(3):
        tables, maths = (data["share"].sel(task=task, layer=layer).to_numpy() for task in ("tables", "maths"))
        best = [set(sorted(range(8), key=lambda at, own=own: -own[at])[:3]) for own in (tables, maths)]
        assert data["overlap"].sel(against="maths", layer=layer) == len(best[0] & best[1])
        assert set(np.flatnonzero(data["table_expert"].sel(layer=layer))) == best[0]
        used = tables[tables > 0]
        assert_allclose(data["entropy"].sel(task="tables", layer=layer), -(used * np.log(used)).sum())


def test_random_experts_match_by_layer_and_avoid_the_chosen():
    chosen = {1: [0, 1, 2], 4: [7]}
    drawn = [random_experts(chosen, 8, seed) for seed in range(5)]
    assert all(len(set(own[layer]) - set(chosen[layer])) == len(chosen[layer]) for own in drawn for layer in chosen)
    assert drawn[0] != drawn[1]


def test_a_ranking_overlaps_wholly_with_itself_and_not_with_another_models(llama, model_of):
    heads = rank_table_heads(llama, cm.generate(4, 2, 2), limits=SHORT)
    data = compare_retrieval_heads(heads, {"itself": heads}, top=12).data
    assert (data["overlap"], data["layer_chance"]) == (1, 1)
    assert compare_retrieval_heads(heads, {"itself": heads}, top=1).data["layer_chance"] == 1 / 4
    with pytest.raises(InputError, match="other weights"):
        compare_retrieval_heads(rank_retrieval_heads(model_of("qwen2"), 1, sentences=1), {"table": heads})


def test_heads_that_copy_nothing_are_no_retrieval_heads(llama):
    """Two heads copy, and both are among the other ranking's best three. No third is taken from the ties at 0."""
    like = rank_table_heads(llama, cm.generate(4, 2, 2), limits=SHORT)
    scores = xr.zeros_like(like.data[f"{like.ranked_by}_by_example"])

    def ranking(*heads):
        own = scores.copy()
        for layer, head in heads:
            own.loc[{"layer": layer, "head": head}] = 0.5
        return replace(like, data=xr.Dataset(estimate(like.ranked_by, own)))

    other = {"table": ranking((1, 1), (2, 2), (2, 3))}
    data = compare_retrieval_heads(ranking((2, 2), (2, 3)), other, top=3).data
    assert [data[name].item() for name in ("overlap", "overlap_low", "top_score", "layer_chance")] == [1, 1, 0.5, 0.5]
    none = compare_retrieval_heads(ranking(), other, top=3)
    assert none.data["overlap"].isnull() and none.provenance["heads"] == [] and "No head" in view(none).finding(none)


def test_thinning_is_seeded_and_takes_evenly_from_each_benchmark():
    questions = [replace(one, id=f"{one.id}{at}") for one in (OPEN, FACT) for at in range(25)]
    quick = settings_for("quick")
    assert [one.source for one in thinned(questions, quick)].count("wtq") == len(thinned(questions, quick)) / 2 == 10
    assert thinned(questions[::-1], quick) == thinned(questions, quick) != thinned(questions, replace(quick, seed=1))
    assert len(thinned(questions[:20], quick)) == 12
    assert thinned(questions, settings_for("paper")) == thinned(questions, replace(quick, questions=25)) == questions


@pytest.mark.parametrize(
    ("response", "reasoning", "outcome"),
    [
        (" False. According to the table, it", False, "right"),
        (" **True**, since the", False, "wrong"),
        (" False starts are listed in", False, "cut off"),
        (" False. Or so it seems, but", True, "cut off"),
    ],
)
def test_a_direct_verdict_stands_when_only_its_explanation_is_cut_off(response, reasoning, outcome):
    statement = Question("s", "tabfact", "a is 2", ("0",), cm.Table(("name", "x"), (("a", "1"),)))
    assert pose(statement, reasoning=reasoning).read(response, finished=False).outcome == outcome
