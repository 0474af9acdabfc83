from random import Random

import pytest
import torch

import cellmech as cm
from cellmech.engine.attention_rules import AttentionRule, Reach
from cellmech.engine.packing import packed
from cellmech.engine.packing.attending import QUERIES, attend, attend_edited
from cellmech.engine.runner import Runner

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


@pytest.mark.parametrize("seed", range(40))
def test_attention_in_pieces_equals_the_formula(seed):
    draw, noise = Random(seed), torch.Generator().manual_seed(seed)
    queries, past = draw.choice([1, 2, QUERIES, QUERIES + 1, 500]), draw.choice([0, 1, 300])
    groups, size = draw.randint(1, 3), draw.randint(1, 3)
    query = torch.randn(queries, groups * size, 8, generator=noise)
    key, value = (torch.randn(past + queries, groups, width, generator=noise) for width in (8, 6))
    window, chunk = draw.choice([(None, None), (1, None), (50, None), (QUERIES, None), (None, 64)])
    cap, sinks = draw.choice([None, None, 1.5]), draw.choice([None, None, torch.randn(groups * size, generator=noise)])

    scores = torch.einsum("qhw,khw->hqk", query, key.repeat_interleave(size, 1)) * 0.3
    weights = (cap * (scores / cap).tanh() if cap else scores).exp().tril(past)
    if window:
        weights = weights.triu(past - window + 1)
    if chunk:
        chunks = torch.arange(past + queries) // chunk
        weights = weights * (chunks[past:, None] == chunks)
    total = weights.sum(-1, keepdim=True) + (0 if sinks is None else sinks.exp()[:, None, None])
    expected = torch.einsum("hqk,khw->qhw", weights / total, value.repeat_interleave(size, 1))

    rule = AttentionRule(0.3, Reach(window, chunk), cap, sinks)
    torch.testing.assert_close(attend(query, key, value, None, rule), expected)
    torch.testing.assert_close(attend_edited(query, key, value, rule, []), expected)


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
