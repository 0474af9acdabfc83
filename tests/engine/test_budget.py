import numpy as np
import pytest
import tiny
import torch
from support.patching import usable

import cellmech as cm
from cellmech.engine.packing import packed
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


def test_the_memory_budget_bounds_the_row_and_not_the_answer(llama, reference_of, monkeypatch):
    pairs, rows = usable(llama, reference_of("llama"), "column", "swap", count=2), []
    roomy = cm.patch_regions(llama, pairs, min_gap=0)
    run = packed.PackedPass.run
    monkeypatch.setattr(packed.PackedPass, "run", lambda self: (rows.append(sum(map(len, self.branches))), run(self)))
    tight = cm.patch_regions(llama, pairs, min_gap=0, memory=5_000_000)
    assert max(rows) <= Runner(llama, 5_000_000).budget.row_tokens < 250
    np.testing.assert_allclose(tight.data["logit_diff_by_example"], roomy.data["logit_diff_by_example"], atol=1e-4)


def test_running_out_of_gpu_memory_halves_the_row(llama, reference_of, monkeypatch):
    pairs, run = usable(llama, reference_of("llama"), "column", "swap"), packed.PackedPass.run
    expected = cm.patch_regions(llama, pairs, min_gap=0).data["logit_diff"]

    def cramped(self):
        if sum(map(len, self.branches)) > 300:
            raise torch.OutOfMemoryError
        run(self)

    monkeypatch.setattr(packed.PackedPass, "run", cramped)
    np.testing.assert_allclose(cm.patch_regions(llama, pairs, min_gap=0).data["logit_diff"], expected, atol=1e-4)


@pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load Llama 4")
def test_a_row_is_never_so_long_that_llama_4_would_scale_its_queries(model_of, reference_of):
    """Its layers without rotation count a token's place in the row, and the others attend within chunks."""
    options = {"floor_scale": 50, "attention_chunk_size": 8, "no_rope_layer_interval": 2, "head_dim": 16}
    options |= {"num_local_experts": 2, "intermediate_size_mlp": 96}
    runner, hf = Runner(model_of("llama4_text", **options)), reference_of("llama4_text", **options)
    prompts = [range(first, first + 20) for first in range(5, 11)]
    expected = [hf(torch.tensor([ids])).logits[0, -1] for ids in prompts]
    np.testing.assert_allclose(runner.logits(runner.run([Run(ids) for ids in prompts])), np.stack(expected), atol=1e-4)
