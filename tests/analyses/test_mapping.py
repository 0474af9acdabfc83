import numpy as np
import pytest
import torch
import xarray as xr

import cellmech as cm
from cellmech.analyses.workspace import Shard
from cellmech.engine.runner import Runner


@pytest.mark.parametrize("total", [1, 2, 5, 40])
def test_shards_divide_the_tables_evenly(total):
    examples = cm.generate(17, 3, 3)
    shares = [[example.id for example in Shard(number, total).of(examples)] for number in range(total)]
    assert sorted(name for share in shares for name in share) == sorted(example.id for example in examples)
    assert np.ptp([len(share) for share in shares]) <= 1


def test_a_batch_that_does_not_fit_is_halved(llama, monkeypatch):
    examples = cm.generate(8, 3, 3)
    expected, read, sizes, budgets = cm.measure_binding(llama, examples), Runner.read, [], []

    def cramped(room):
        def reading(self, prompts):
            sizes.append(len(prompts))
            budgets.append(self.budget.memory)
            if len(prompts) > room:
                raise torch.OutOfMemoryError
            return read(self, prompts)

        monkeypatch.setattr("cellmech.engine.runner.Runner.read", reading)

    cramped(2)
    xr.testing.assert_allclose(cm.measure_binding(llama, examples).data, expected.data, atol=1e-4)
    assert sizes == [8, 4, 2, 2, 2, 2] and budgets[-1] == budgets[0] // 4
    cramped(0)
    with pytest.raises(cm.CellmechError, match="does not fit"):
        cm.measure_binding(llama, examples)
