import numpy as np
import pytest
import torch
from support.patching import usable

import cellmech as cm
from cellmech.engine.packing import packed
from cellmech.engine.runner import Runner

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
