from dataclasses import replace

import numpy as np
import oracle
import pytest
import torch
from support.steering import LAYERS, slots

import cellmech as cm
from cellmech.analyses.lookups import steering
from cellmech.analyses.lookups.answering import ask
from cellmech.analyses.lookups.steering_search import Setting
from cellmech.tasks.counterfactuals import make_pair
from cellmech.tasks.lookup import Lookup


@pytest.mark.parametrize("shift", [2, -1])
def test_steering_equals_adding_the_vector_in_transformers(llama, reference_of, vectors, monkeypatch, shift):
    hf, encoder, said = reference_of("llama"), oracle.encoder(llama), []
    for example in (e.asking(0, 3) for e in cm.generate(20, 2, 8)):
        pair = make_pair(example.asking(0, 3 + shift), (0, 3), "question").encode(encoder)
        before, aimed = (oracle.margin(hf, side.ids, pair) for side in (pair.corrupt, pair.clean))
        if aimed - before > 0.02 and pair.corrupt.ids == encoder.encode(example.prompt).ids:
            break
    monkeypatch.setattr(steering, "MIN_GAP", 0.01)
    monkeypatch.setattr(steering, "classify", lambda target, text: said.append((target.cell, text)) or "exact")
    data = cm.steer(llama, [example], vectors, shifts=[shift], alphas=[2], stage_two=[1]).data.sel(shift=shift)
    fitted = torch.tensor(vectors.data["vector"].values)

    def edits(alpha, *parts, layers=LAYERS):
        added = alpha * sum(np.sign(k) * fitted[abs(k) - 1] for k in parts)
        return {n: lambda x, n=n: x.index_add_(0, torch.tensor(slots(pair.corrupt, 3)), added[n]) for n in layers}

    def effect(*arguments, **where):
        steered = oracle.margin(hf, pair.corrupt.ids, pair, residual=edits(*arguments, **where))
        return pytest.approx((steered - before) / (aimed - before), abs=2e-3)

    unit = [np.sign(shift)] * abs(shift)
    assert data["effect"].sel(vector="unit") == effect(8, *unit)
    assert data["effect"].sel(vector="direct") == effect(8, shift)
    assert data["effect"].sel(vector="wrong sum") == effect(8, *((1, 3) if shift == 2 else (-2, -1)))
    assert data["effect"].sel(vector="none") == 0
    assert data["effect"].sel(vector="unit in Stage II") == effect(8, *unit, layers=[1])
    one_layer = cm.steer(llama, [example], vectors, shifts=[shift], layers=[0], alpha=3, alphas=[], compositions=1)
    assert one_layer.data["effect"].sel(vector="unit", shift=shift) == effect(3, *unit, layers=[0])
    assert data["alpha_effect"].sel(alpha=2) == effect(2, *unit)
    assert data["composed_effect"].sel(composition=f"{shift - 4:+d} +4") == effect(8, shift - 4, 4)
    limit = ask(encoder, example).limit
    assert said[0][0] == (0, 3 + shift)
    assert (
        said[0][1]
        .strip()
        .startswith(oracle.greedy(hf, llama.tokenizer, pair.corrupt.ids, limit, residual=edits(2, *unit)))
    )


def test_the_random_control_has_the_same_norm(vectors):
    conditions = [steering.Condition(method, 2, Setting((0, 1), 8), (1, 1)) for method in ("unit", "random")]
    unit, random = (steering._vector(vectors.data["vector"], condition, 0) for condition in conditions)
    torch.testing.assert_close(random.norm(dim=-1), unit.norm(dim=-1))
    assert torch.cosine_similarity(unit[1], random[1]).abs().max() < 0.5


def test_compositions_are_table_4s():
    assert sorted(steering.sums_to(2, 6)) == [(-4, 6), (-3, 5), (-2, 4), (-1, 3), (1, 1)]
    assert sorted(steering.sums_to(-4, 6)) == [(-6, 2), (-5, 1), (-3, -1), (-2, -2)]


def test_a_shift_that_leaves_the_table_is_an_error(llama, model_of, vectors):
    narrow = cm.generate(4, 2, 4)
    with pytest.raises(cm.CellmechError, match="shift of 6 leaves every table"):
        cm.fit_shift_vectors(llama, narrow, LAYERS)
    with pytest.raises(cm.CellmechError, match="shift of 3 leaves every table"):
        cm.steer(llama, narrow, vectors, shifts=[1, 3])
    with pytest.raises(cm.CellmechError, match="other weights"):
        cm.steer(model_of("llama", seed=1), narrow, vectors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [2]}, "those with a vector"),
        ({"layers": []}, "those with a vector"),
        ({"stage_two": range(1, 3)}, "those with a vector"),
        ({"alpha": float("nan")}, "finite"),
        ({"shifts": []}, "at least one shift"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(llama, vectors, options, message):
    with pytest.raises(cm.CellmechError, match=message):
        cm.steer(llama, cm.generate(4, 2, 8), vectors, **{"shifts": [1]} | options)


def test_an_answer_strays_only_if_it_comes_from_a_third_column(llama, vectors, monkeypatch):
    table = cm.Table(["name", "pet", "city", "fruit"], [["Ann", "cat", "Oslo", "fig"], ["Bo", "dog", "Rome", "plum"]])
    said = {"unit": "Oslo", "composed": "fig", "wrong sum": "plum", "random": "Rome", "none": "dog"}
    answer_all = steering.answer_all

    def answering(runner, batch, runs):
        (generations,) = answer_all(runner, batch, runs)
        return [[replace(one, text=text) for one, text in zip(generations, said.values(), strict=True)]]

    monkeypatch.setattr(steering, "answer_all", answering)
    data = cm.steer(llama, [Lookup("0", table, (0,), (1,))], vectors, shifts=[1], alphas=[], compositions=1).data
    assert data["moved"].sel(vector=list(said), shift=1).values.tolist() == [1, 0, 0, 0, 0]
    assert data["strayed"].sel(vector=list(said), shift=1).values.tolist() == [0, 1, 1, 0, 0]
