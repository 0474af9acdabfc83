import numpy as np
import oracle
import pytest
import torch
from support.steering import LAYERS, slots

import cellmech as cm
from cellmech.analyses.lookups import steering
from cellmech.analyses.lookups.answering import ask
from cellmech.tasks.counterfactuals import make_pair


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
    data = cm.steer(llama, [example], vectors, shifts=[shift], alphas=[2]).data.sel(shift=shift)
    fitted = torch.tensor(vectors.data["vector"].values)

    def edits(alpha, *parts):
        added = alpha * sum(np.sign(k) * fitted[abs(k) - 1] for k in parts)
        return {n: lambda x, n=n: x.index_add_(0, torch.tensor(slots(pair.corrupt, 3)), added[n]) for n in LAYERS}

    def effect(*arguments):
        return pytest.approx(
            (oracle.margin(hf, pair.corrupt.ids, pair, residual=edits(*arguments)) - before) / (aimed - before),
            abs=2e-3,
        )

    unit = [np.sign(shift)] * abs(shift)
    assert data["effect"].sel(vector="unit") == effect(8, *unit)
    assert data["effect"].sel(vector="direct") == effect(8, shift)
    assert data["effect"].sel(vector="wrong sum") == effect(8, *((1, 3) if shift == 2 else (-2, -1)))
    assert data["effect"].sel(vector="none") == 0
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
    fitted = torch.tensor(vectors.data["vector"].values)
    unit, random = (steering._vector(fitted, steering.Condition(m, 2, 8, (1, 1)), 0) for m in ("unit", "random"))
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
