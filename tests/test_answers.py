from itertools import permutations

import numpy as np
import oracle
import pytest
import torch

import cellmech as cm
from cellmech.analyses.lookups.answering import answer_all, ask
from cellmech.analyses.lookups.index_patching import exchange
from cellmech.analyses.lookups.noise import add_noise
from cellmech.engine.generation import generate, stream
from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, Run
from cellmech.results.heads import matched_random

EXAMPLES = cm.generate(3, (2, 4), 4)


def test_batched_generation_equals_transformers_one_at_a_time(architecture, model_of, reference_of):
    runner, limits = Runner(model_of(architecture)), [7, 3, 5]
    prompts = [runner.encoder.encode(example.prompt) for example in EXAMPLES]
    generations = generate(runner, [Run(p.ids, shared=p.shared) for p in prompts], limits, done=lambda text: False)
    for prompt, limit, generation in zip(prompts, limits, generations, strict=True):
        expected = reference_of(architecture).generate(
            torch.tensor([prompt.ids]), max_new_tokens=limit, do_sample=False
        )
        assert generation.tokens == expected[0, len(prompt) :].tolist()


def test_a_stream_admits_prompts_as_others_end_and_says_the_same(llama):
    runner, limits, admitted = Runner(llama), [9, 2, 3, 2, 4], []
    prompts = [runner.encoder.encode(example.prompt).ids[-40:] for example in cm.generate(5, 3, 4)]
    expected = generate(runner, [Run(ids) for ids in prompts], limits, done=lambda text: False)

    def admit(ids, limit):
        admitted.append(ids)
        return [(runner.run([Run(ids, keep=CACHE)], room=9)[0], limit)]

    two = 2 * expected[0].trace.nbytes
    ended = [
        (n, one.tokens, len(admitted)) for n, one in stream(runner, map(admit, prompts, limits), lambda _: False, two)
    ]
    assert [(n, waiting) for n, _, waiting in ended] == [(1, 2), (2, 3), (3, 4), (0, 5), (4, 5)]
    assert all(tokens == expected[n].tokens for n, tokens, _ in ended)


def test_one_examples_many_answers_keep_to_the_budget_and_say_the_same(llama, monkeypatch):
    roomy = Runner(llama)
    asked = ask(roomy.encoder, cm.generate(1, rows=3, columns=3)[0])
    runs = [Run(asked.tokens.ids[: len(asked.tokens) - cut]) for cut in range(12)]
    expected = generate(roomy, runs, [asked.limit] * 12)
    tight, held = Runner(llama, memory=2 * roomy.token_bytes * len(asked)), []
    extend = tight.extend

    def watched(traces, tokens):
        held.append(sum(trace.nbytes for trace in traces))
        extend(traces, tokens)

    monkeypatch.setattr(tight, "extend", watched)
    (answers,) = answer_all(tight, [asked], [runs])
    assert [one.tokens for one in answers] == [one.tokens for one in expected]
    assert max(held) <= tight.memory < sum(one.trace.nbytes for one in expected)
    assert not any(one.trace.nbytes for one in answers)


def test_accuracy_by_group_and_size(llama, monkeypatch):
    """With a model that is right exactly on the typed tables of two rows."""
    typed, mixed = (cm.generate(12, (2, 3), 3, values=values) for values in ("typed", "mixed"))
    known = {example.table.id for example in typed if len(example.table.rows) == 2}
    monkeypatch.setattr(
        "cellmech.analyses.lookups.answering.classify", lambda e, _: "exact" if e.table.id in known else "wrong row"
    )
    data = cm.measure_accuracy(llama, {"typed": typed, "mixed": mixed}).data
    assert data["accuracy"].values.tolist() == [len(known) / 12, 0]
    assert data["accuracy_by_rows"].sel(group="typed").values.tolist() == [1, 0]
    np.testing.assert_allclose(data["share"].sum("answer_class"), 1)
    np.testing.assert_allclose(data["chance"], np.mean([1 / len(example.table.rows) for example in typed]))


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "deepseek_v2"])
def test_each_fill_equals_ablating_transformers(architecture, model_of, reference_of):
    model, hf, heads = model_of(architecture), reference_of(architecture), [(0, 1), (1, 0), (1, 3)]
    example, other = cm.generate(1, 4, 4)[0], cm.generate(1, 2, 3, seed=1)[0]
    result = cm.ablate(model, [example], heads, controls=1, reference=[other])
    asked, donor = ask(oracle.encoder(model), example), oracle.encoder(model).encode(other.prompt)
    z, shared = oracle.run(hf, donor.ids)[1]["z"], donor.shared
    fills = {
        "zero": lambda layer, n: torch.zeros_like(z[layer][:1]),
        "mean": lambda layer, n: z[layer][shared:].mean(0, keepdim=True),
        "resample": lambda layer, n: torch.cat([z[layer], *[z[layer][shared:]] * 9])[:n],
    }

    def edits(fill, chosen):
        def edit(layer):
            own = [head for at, head in chosen if at == layer]
            return lambda x: oracle.write((slice(None), own), fill(layer, len(x))[:, own])(x)

        return {layer: edit(layer) for layer in (0, 1)}

    for name, fill in fills.items():
        for head_set, chosen in result.provenance["head_sets"].items():
            expected = oracle.greedy(hf, model.tokenizer, asked.tokens.ids, asked.limit, z=edits(fill, chosen))
            assert result.data["response"].sel(fill=name, head_set=head_set).item() == expected
    assert len(set(result.data["response"].values.ravel())) > 3


def test_random_heads_match_layer_by_layer():
    heads = [(0, 1), (2, 0), (2, 3), (5, 0), (5, 1), (5, 2)]
    sets = [matched_random(heads, 4, seed) for seed in range(9)]
    assert all([layer for layer, _ in drawn] == [0, 2, 2, 5, 5, 5] and len(set(drawn)) == 6 for drawn in sets)
    assert all(not set(drawn[:3]) & set(heads) and (5, 3) in drawn for drawn in sets)
    assert len({tuple(drawn) for drawn in sets}) > 1


def test_a_saved_ranking_feeds_ablation_of_its_own_model_only(llama, model_of, tmp_path):
    ranking = cm.rank_alignment_heads(llama, cm.generate(3, 3, 3, seed=5), "row")
    ranking.save(tmp_path / "heads.nc")
    result = cm.ablate(llama, EXAMPLES, tmp_path / "heads.nc", top=2, fills=["zero"], controls=1)
    assert result.settings["heads"] == [list(head) for head in ranking.top(2)]
    with pytest.raises(cm.CellmechError, match="other weights"):
        cm.ablate(model_of("llama", seed=1), EXAMPLES, ranking)
    with pytest.raises(cm.CellmechError, match="top 13 of 12"):
        cm.ablate(llama, EXAMPLES, ranking, top=13)
    with pytest.warns(cm.CellmechWarning, match="same tables"):
        cm.ablate(llama, cm.generate(1, 3, 3, seed=5), ranking, fills=["zero"], controls=1)


@pytest.mark.parametrize("format", ["markdown", "csv", "html"])
def test_filler_has_as_many_tokens_as_the_delimiters(llama, format):
    for example in cm.generate(6, 3, 5, format=format):
        noisy = add_noise(oracle.encoder(llama), example, 2, seed=0)
        none, pipes_before, filler_before, pipes_after, filler_after = noisy.prompts
        assert len(none) < len(pipes_before) == len(filler_before) and len(none) < len(pipes_after) == len(filler_after)
        target, mark = (
            ("cell", *noisy.asked.example.cell),
            {"markdown": "|", "csv": ",", "html": "</td>"}[format],
        )
        ahead = [p.text[: p.text.spans[target].start].count(mark) for p in noisy.prompts]
        assert [count - ahead[0] for count in ahead] == [0, 2, 0, 0, 0]
        assert [p.text.count(mark) - none.text.count(mark) for p in noisy.prompts] == [0, 2, 0, 2, 0]
        assert all(p.text.part(target) == noisy.asked.example.answers[0] for p in noisy.prompts)


def test_noise_is_scored_on_the_noisy_prompts(llama, reference_of, monkeypatch):
    said = []
    monkeypatch.setattr(
        "cellmech.analyses.lookups.answering.classify",
        lambda _, line: said.append(line) or ("exact" if len(said) == 1 else "wrong column"),
    )
    result, noisy = (
        cm.inject_noise(llama, EXAMPLES[:1]),
        add_noise(oracle.encoder(llama), EXAMPLES[0], 2, seed=0),
    )
    assert said == [
        oracle.greedy(reference_of("llama"), llama.tokenizer, p.ids, noisy.asked.limit) for p in noisy.prompts
    ]
    assert result.data["drop"].values.tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("axis", ["row", "column"])
def test_index_heads_are_patched_from_the_old_place_to_the_new(llama, reference_of, axis):
    hf, other = reference_of("llama"), (1, 1) if axis == "row" else (0, 2)
    # The random weights must happen to prefer the right answer.
    for color, foil in permutations(("red", "blue", "green", "pink"), 2):
        table = cm.Table(["name", "color", "city"], [["Ann", color, "Oslo"], ["Bo", foil, "Rome"]])
        example = type(EXAMPLES[0])("x", table, (0,), (1,))
        moved = exchange(example, other)
        pair = cm.Pair(example.prompt, moved.prompt, f" {color}", " " + moved.table.rows[0][1])
        pair = pair.encode(oracle.encoder(llama))
        if oracle.margin(hf, pair.corrupt.ids, pair) > 0.3:
            break
    assert moved.table.rows[0] == (("Bo", foil, "Rome") if axis == "row" else ("Ann", "Oslo", color))
    assert (moved.answers, str(moved.question)) == ((color,), str(example.question))
    data = cm.patch_index_heads(llama, [example], axis, cell_heads=[(1, 2)], delimiter_heads=[(0, 3)]).data
    z, before = oracle.run(hf, pair.clean.ids)[1]["z"], oracle.margin(hf, pair.corrupt.ids, pair)
    source, destination = pair.clean.positions(("cell", 0, 1)), pair.corrupt.positions(("cell", *other))
    around = [[at[0] - 1, at[-1] + 1] for at in (source, destination)]
    for token, (layer, head), (old, new) in (
        ("cell", (1, 2), (source, destination)),
        ("delimiter", (0, 3), around),
    ):
        after = oracle.margin(hf, pair.corrupt.ids, pair, z={layer: oracle.write((new, head), z[layer][old, head])})
        assert data["change"].sel(token=token, head_set="chosen") == pytest.approx(after - before, abs=1e-5)
        assert abs(after - before) > 3e-5
