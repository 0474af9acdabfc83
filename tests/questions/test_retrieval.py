from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose
from support.questions import SHORT

import cellmech as cm
from cellmech.analyses.questions.attention import rank_table_heads
from cellmech.analyses.questions.retrieval import compare_retrieval_heads, rank_retrieval_heads
from cellmech.engine.backends.models import encoder_for
from cellmech.errors import InputError
from cellmech.figures.registry import view
from cellmech.results.intervals import estimate
from cellmech.tasks.needles import hide_needles


def test_retrieval_scores_equal_those_of_plain_attention(llama, reference_of):
    ranking, encoder = rank_retrieval_heads(llama, 6, sentences=1), encoder_for(llama)
    for index, needle in enumerate(hide_needles(6, 1)):
        prompt = encoder.encode(needle.prompt)
        ids = encoder.encode(needle.prompt, f" {needle.password}").ids
        output, copied = reference_of("llama")(torch.tensor([ids]), output_attentions=True), []
        for at in range(len(prompt), len(ids)):
            sources = [key for key in prompt.touching("needle") if ids[key] == ids[at]]
            assert sources
            copied.append(np.isin(torch.cat(output.attentions)[:, :, at - 1].argmax(-1), sources))
        own = ranking.data.isel(example=index)
        said = output.logits[0, len(prompt) - 1 : -1].argmax(-1).numpy() == ids[len(prompt) :]
        assert_allclose(own["pointing_by_example"], np.mean(copied, axis=0), atol=1e-6)
        assert_allclose(own["score_by_example"], np.mean(copied * said[:, None, None], axis=0), atol=1e-6)
    assert ranking.data["pointing"].max() > 0


def test_a_ranking_overlaps_wholly_with_itself_and_not_with_another_models(llama, model_of):
    heads = rank_table_heads(llama, cm.generate(4, 2, 2), limits=SHORT)
    data = compare_retrieval_heads(heads, {"itself": heads}, top=12).data
    assert (data["overlap"], data["layer_chance"]) == (1, 1)
    assert compare_retrieval_heads(heads, {"itself": heads}, top=1).data["layer_chance"] == 1 / 4
    with pytest.raises(InputError, match="other weights"):
        compare_retrieval_heads(rank_retrieval_heads(model_of("qwen2"), 1, sentences=1), {"table": heads})


def test_heads_that_copy_nothing_are_no_retrieval_heads(llama):
    """Two heads copy, and both are among the other ranking's best three. No third is taken from the ties at 0."""
    like = rank_table_heads(llama, cm.generate(4, 2, 2), limits=SHORT)
    scores = xr.zeros_like(like.data[f"{like.ranked_by}_by_example"])

    def ranking(*heads):
        own = scores.copy()
        for layer, head in heads:
            own.loc[{"layer": layer, "head": head}] = 0.5
        return replace(like, data=xr.Dataset(estimate(like.ranked_by, own)))

    other = {"table": ranking((1, 1), (2, 2), (2, 3))}
    data = compare_retrieval_heads(ranking((2, 2), (2, 3)), other, top=3).data
    assert [data[name].item() for name in ("overlap", "overlap_low", "top_score", "layer_chance")] == [1, 1, 0.5, 0.5]
    none = compare_retrieval_heads(ranking(), other, top=3)
    assert none.data["overlap"].isnull() and none.provenance["heads"] == [] and "No head" in view(none).finding(none)
