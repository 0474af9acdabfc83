from random import Random

import pytest
import torch

import cellmech as cm
from cellmech.engine.packing import packed
from cellmech.engine.packing.attending import QUERIES, attend, attend_edited
from cellmech.engine.runner import Runner

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


@pytest.mark.parametrize("seed", range(20))
def test_attention_in_pieces_equals_the_formula(seed):
    draw, noise = Random(seed), torch.Generator().manual_seed(seed)
    queries, past = draw.choice([1, 2, QUERIES, QUERIES + 1, 500]), draw.choice([0, 1, 300])
    groups, size = draw.randint(1, 3), draw.randint(1, 3)
    query = torch.randn(queries, groups * size, 8, generator=noise)
    key, value = (torch.randn(past + queries, groups, width, generator=noise) for width in (8, 6))
    scores = torch.einsum("qhw,khw->hqk", query, key.repeat_interleave(size, 1)) * 0.3
    weights = (scores + torch.full(scores.shape[1:], -torch.inf).triu(past + 1)).softmax(-1)
    expected = torch.einsum("hqk,khw->qhw", weights, value.repeat_interleave(size, 1))
    torch.testing.assert_close(attend(query, key, value, None, 0.3), expected)
    torch.testing.assert_close(attend_edited(query, key, value, 0.3, []), expected)


def test_an_interrupt_leaves_the_model_as_it_was(model_of, monkeypatch):
    model = model_of("olmoe")
    tokens = torch.arange(3, 20)[None]
    before, pairs = model(tokens), cm.counterfactuals(model, cm.generate(2, 3, 4), "column", "question")

    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(packed, "attend", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cm.patch_heads(model, pairs)
    assert torch.equal(model(tokens), before) and Runner(model).packed
