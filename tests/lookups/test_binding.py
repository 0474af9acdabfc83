import numpy as np
import oracle
import pytest
import tiny
import torch

import cellmech as cm
from cellmech.claims.registry import CLAIMS
from cellmech.results.saved_run import Evidence


@pytest.mark.parametrize(("axis", "task"), [("row", "single"), ("column", "single"), ("row", "multi-row")])
def test_alignment_and_similarity_by_hand(architecture, model_of, reference_of, axis, task):
    model, (example,) = model_of(architecture), cm.generate(1, 4, 4, task=task)
    tokens = oracle.encoder(model).encode(example.prompt)
    output, seen = oracle.run(reference_of(architecture), tokens.ids, output_attentions=True)
    pattern, residual = torch.cat(output.attentions), torch.stack(list(seen["residual"].values()))
    cells = {r: (r, 0) for r in range(4)} if axis == "row" else {c: (-1, c) for c in range(1, 4)}
    headers = {index: tokens.positions(("cell", *cell)) for index, cell in cells.items()}
    scores, by_header, margins = [], [], []
    for asked in example.rows if axis == "row" else example.columns:
        name, others = (
            tokens.positions((axis, asked)),
            [at for index, at in headers.items() if index != asked],
        )
        weights = pattern[:, :, name].mean(2)
        scores.append(weights[..., headers[asked]].sum(-1) - weights[..., [p for at in others for p in at]].mean(-1))
        by_header.append(
            weights[..., headers[asked]].mean(-1) - sum(weights[..., at].mean(-1) for at in others) / len(others)
        )
        gold, *rest = (
            torch.cosine_similarity(residual[:, name].mean(1), residual[:, at].mean(1))
            for at in (headers[asked], *others)
        )
        margins.append(gold - torch.stack(rest).amax(0))
    data = cm.rank_alignment_heads(model, [example], axis).data
    np.testing.assert_allclose(data["score"], np.mean(scores, axis=0), atol=1e-5)
    np.testing.assert_allclose(data["header_score"], np.mean(by_header, axis=0), atol=1e-5)
    binding = cm.measure_binding(model, [example]).data.sel(axis=axis, layer=[0, 1, 2])
    np.testing.assert_allclose(binding["margin"], np.mean(margins, axis=0), atol=1e-4)
    np.testing.assert_allclose(binding["top1"], np.mean(np.array(margins) > 0, axis=0))


def test_a_planted_alignment_head_is_recovered(tmp_path):
    """Head (1, 2) matches identical tokens. Its decoy (1, 0) attends as sharply, but to nothing in particular."""
    hf = tiny.build(
        "llama",
        head_dim=64,
        num_key_value_heads=4,
        rope_parameters={"rope_type": "default", "rope_theta": 1e30},
    )
    with torch.no_grad():
        for block in hf.model.layers:
            for part in (
                block.self_attn.q_proj,
                block.self_attn.k_proj,
                block.self_attn.o_proj,
                block.mlp.down_proj,
            ):
                part.weight.zero_()
        attention, unturned = hf.model.layers[1].self_attn, torch.arange(64) % 32 > 3
        attention.q_proj.weight[128:192] = attention.k_proj.weight[128:192] = 1.5 * torch.diag(unturned.float())
        attention.q_proj.weight[:64], attention.k_proj.weight[:64] = 0.3 * torch.randn(2, 64, 64)
    model, examples = cm.load_model(tiny.save(hf, tmp_path)), cm.generate(30, 4, 4)
    ranking = cm.rank_alignment_heads(model, examples, "row")
    assert ranking.top(1) == [(1, 2)] and ranking.stability(1) == 1
    assert ranking.data["score_low"][1, 2] > 0.25 > 0.05 > ranking.data["score"][1, 0]
    np.testing.assert_allclose(ranking.data["header_score"][0], 0, atol=1e-7)
    evidence = Evidence({"row-alignment-heads": ranking, "accuracy": cm.measure_accuracy(model, examples[:1])})
    assert CLAIMS["row-alignment-heads-exist"].judge(evidence, gated=False).outcome == "holds"
