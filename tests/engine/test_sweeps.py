import numpy as np
import pytest
from support.patching import usable

from cellmech.engine.edits import edit_residual
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import baselines, contrasts, sweep

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


def test_patching_everything_gives_one_and_nothing_gives_zero(architecture, model_of, reference_of):
    model = model_of(architecture)
    runner = Runner(model)
    (run,) = contrasts(runner, [usable(model, reference_of(architecture), "column", "swap")[0].encode(runner.encoder)])
    everywhere = range(len(run.clean))
    patches = [
        [edit_residual(n, everywhere, side["residual", n])] for side in (run.clean, run.corrupt) for n in range(3)
    ]
    clean, corrupt = baselines(runner, run)
    np.testing.assert_allclose(sweep(runner, [run], [patches])[0], [clean] * 3 + [corrupt] * 3, atol=1e-5)
