import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cellmech.results.records import Records
from cellmech.results.statistics import drawn_auroc, summarise


def test_an_example_with_no_score_takes_no_part_in_the_auroc():
    records = Records(list("abcd"), list("abcd"))
    areas = drawn_auroc(records.array([1, np.nan, 0, 2]), records.array([True, True, False, False]))
    assert summarise("x", areas)["x"] == 0.5


def test_auroc_equals_scikit_learns():
    random, ids = np.random.default_rng(0), [str(at) for at in range(40)]
    labels = random.random(40) < 0.4
    scores, records = (labels + 2 * random.random(40)).round(1), Records(ids, ids)
    found = summarise("x", drawn_auroc(records.array(scores), records.array(labels)))
    assert found["x_low"] < found["x"] < found["x_high"]
    assert found["x"] == pytest.approx(roc_auc_score(labels, scores))
