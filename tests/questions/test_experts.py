import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain, captured
from support.questions import SHORT, SUM

import cellmech as cm
from cellmech.analyses.questions.experts import avoid, find_experts, random_experts, reroute_experts
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run
from cellmech.errors import NotApplicableError
from cellmech.tasks.questions import pose

MOE = ("olmoe", "qwen3_moe", "deepseek_v2", "granitemoe")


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
