"""A step is priced for the work that it will really do, whichever others are planned or done."""

import pytest

from cellmech.study import progress
from cellmech.study.costs import Rates
from cellmech.study.forecast import costs_left, load_of
from cellmech.study.plan import STEPS
from cellmech.study.progress import Pace
from cellmech.study.settings import settings_for
from cellmech.study.worker import Worker


@pytest.mark.parametrize(
    "names",
    [
        ["column-mechanism", "row-mechanism"],
        ["binding", "row-alignment-heads", "column-alignment-heads"],
        ["column-index-heads", "row-index-heads", "row-index-cell-heads"],
        ["chain-of-thought", "attention-dynamics", "table-heads", "effective-depth", "table-experts"],
    ],
)
def test_shared_work_is_paid_for_once_whichever_steps_run(llama, tmp_path, names):
    worker = Worker(llama, settings_for("brief", tables=6), tmp_path)
    load = load_of(worker, Rates(1, 0), lambda axis, protocol: 1)
    whole = costs_left([STEPS[name] for name in names], (), load)[names[0]]
    assert whole > 0
    for first in range(len(names)):
        costs = costs_left([STEPS[name] for name in names[first:]], (), load)
        assert list(costs.values()) == [whole] + [0] * len(names[first + 1 :])


def test_a_resumed_studys_time_left_leaves_out_what_is_done(study, monkeypatch):
    priced = []
    monkeypatch.setattr(progress, "Pace", lambda costs: priced.append(costs) or Pace(costs))
    assert study("--only", "row-alignment-heads")[0] == study("--only", "column-alignment-heads,mover-heads")[0] == 0
    assert [[cost > 0 for cost in costs] for costs in priced] == [[True, True], [False, False, True]]
