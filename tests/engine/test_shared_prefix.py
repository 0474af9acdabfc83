from random import Random

import pytest
import tiny
from support.greedy import generated
from support.posing import posing

import cellmech as cm
from cellmech.engine import shared_prefix
from cellmech.engine.runner import Runner
from cellmech.engine.shared_prefix import answer_prompts


def prompts_after(shared, count, seed=0):
    """Endings of three different tokens agree in part, repeat, and begin one another."""
    random = Random(seed)
    beginning = tuple(random.choices(range(3, 500), k=shared))
    return [beginning + tuple(random.choices([7, 8, 9], k=random.randint(1, 5))) for _ in range(count)]


def check_answers(runner, reference, prompts):
    limits = [2 + number % 4 for number in range(len(prompts))]
    found = {number: one.tokens for number, one in answer_prompts(runner, prompts, limits)}
    tokenizer = runner.encoder.tokenizer
    assert found == {at: generated(reference, tokenizer, prompts[at], limits[at]) for at in range(len(prompts))}


def test_answers_are_those_of_transformers_across_groups_rows_and_batches(llama, reference_of, monkeypatch):
    monkeypatch.setattr(shared_prefix, "QUERIES", 4)
    monkeypatch.setattr(shared_prefix, "LARGEST_BATCH", 9)
    runner = Runner(llama)
    runner.budget.row_tokens = 7
    check_answers(runner, reference_of("llama"), prompts_after(20, 16))
    assert runner.packed


@pytest.mark.parametrize(("shared", "count"), [(0, 4), (20, 1), (20, 0)])
def test_prompts_with_nothing_or_everything_in_common(llama, reference_of, shared, count):
    check_answers(Runner(llama), reference_of("llama"), prompts_after(shared, count))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "granitemoe", "deepseek_v2", "gemma2", "gpt_oss", "lfm2"])
@pytest.mark.filterwarnings("ignore:Using one slow pass")
def test_positions_experts_windows_caps_and_sinks_are_followed(family, model_of, reference_of):
    if tiny.HOOKED and family != "gpt2":
        pytest.skip("the family is tested on the bridge")
    check_answers(Runner(model_of(family)), reference_of(family), prompts_after(20, 6))


@pytest.mark.slow
def test_prompts_that_are_rotated_otherwise_than_their_beginning_do_not_share_it(model_of, reference_of):
    if tiny.HOOKED:
        pytest.skip("the family is tested on the bridge")
    prompts = [(*prompt, 5, 6) for prompt in prompts_after(tiny.LONG_ROPE_FROM - 1, 3)]
    check_answers(Runner(model_of("phi3_longrope")), reference_of("phi3_longrope"), prompts)


@pytest.mark.slow
def test_two_gpus_give_the_same_answers(folder_of, llama):
    def answers(model):
        return {number: one.tokens for number, one in answer_prompts(Runner(model), prompts_after(20, 6), [3] * 6)}

    expected = answers(llama)
    with posing(gpus=2):
        assert answers(cm.load_model(folder_of("llama"), device="auto", dtype="float32")) == expected


def test_the_beginning_and_each_shared_token_are_run_once(llama, monkeypatch):
    runner, prompts, rows = Runner(llama), prompts_after(120, 30), []
    runner.check(prompts[0])
    blocks = runner.adapter.blocks
    monkeypatch.setattr(runner.adapter, "blocks", lambda row, *rest: rows.append(len(row)) or blocks(row, *rest))
    assert len(list(answer_prompts(runner, prompts, [1] * 30))) == 30
    assert rows == [120, len({prompt[:end] for prompt in prompts for end in range(121, len(prompt) + 1)})]
