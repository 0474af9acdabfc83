import oracle
import pytest
import torch
from support.lookups import EXAMPLES

import cellmech as cm
from cellmech.analyses.lookups.answering import ask
from cellmech.results.heads import matched_random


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
