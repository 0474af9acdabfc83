import numpy as np
import oracle
import pytest
import torch
from support.patching import sides, usable

import cellmech as cm
from cellmech.analyses.pairs import sweeping

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


@pytest.mark.parametrize("direction", ["denoise", "noise"])
def test_every_head_equals_the_loop(architecture, model_of, reference_of, direction):
    model, hf = model_of(architecture), reference_of(architecture)
    pairs = usable(model, hf, "both", "question", count=2)
    data = cm.patch_heads(model, pairs, direction=direction, min_gap=0).data
    for index, pair in enumerate(pairs):
        encoded = pair.encode(oracle.encoder(model))
        donor, patched = sides(encoded, direction)
        cache = oracle.run(hf, donor)[1]["z"]
        expected = [
            [oracle.margin(hf, patched, encoded, z={n: oracle.write((-1, h), cache[n][-1, h])}) for h in range(4)]
            for n in range(3)
        ]
        np.testing.assert_allclose(data["logit_diff_by_example"][index], expected, atol=1e-4)
        assert np.ptp(expected) > 1e-3
        patterns = torch.cat(oracle.run(hf, encoded.clean.ids, output_attentions=True)[0].attentions)
        on_target = patterns[:, :, -1, encoded.clean.positions(("cell", *pair.origin.clean.cell))].sum(-1)
        np.testing.assert_allclose(data["attention_by_example"][index], on_target, atol=1e-5)


def test_both_averages_by_hand(llama, reference_of):
    pairs = usable(llama, reference_of("llama"), "column", "swap", count=3)
    data = cm.patch_heads(llama, pairs, min_gap=0).data
    clean, corrupt = (data[f"{side}_logit_diff_by_example"].values[:, None, None] for side in ("clean", "corrupt"))
    gain = data["logit_diff_by_example"].values - corrupt
    np.testing.assert_allclose(data["effect"], gain.mean(0) / (clean - corrupt).mean(), atol=1e-5)
    ratios = cm.patch_heads(llama, pairs, min_gap=0, average="mean-of-ratios").data["effect"]
    np.testing.assert_allclose(ratios, (gain / (clean - corrupt)).mean(0), atol=1e-5)


def test_small_gaps_are_excluded_and_counted(llama):
    pairs = cm.counterfactuals(llama, cm.generate(12, 3, 4), "column", "question")
    result = cm.patch_heads(llama, pairs, min_gap=0.02)
    assert result.data.sizes["example"] + len(result.excluded) == 12 and result.excluded
    assert (result.data["weight"] >= 0.02).all()
    with pytest.raises(cm.CellmechError, match=f"No usable.*gap is under min_gap={sweeping.MIN_GAP * 400}"):
        cm.patch_heads(llama, pairs, min_gap=100.0)


def test_a_long_prompt_is_never_truncated(model_of):
    model = model_of("gpt2", max_position_embeddings=64)
    with pytest.raises(cm.CellmechError, match="context of 64 tokens"):
        cm.counterfactuals(model, cm.generate(2, 4, 4))
    with pytest.raises(cm.CellmechError, match="context of 64 tokens"):
        cm.patch_heads(model, cm.Pair.from_text(" the" * 70, " is" * 70, " of", " for"))
