import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support.results import labelled

from cellmech.results.records import Records
from cellmech.results.statistics import auroc, drawn_means, summarise


def test_an_example_with_no_score_takes_no_part_in_the_auroc():
    records = Records(list("abcd"), list("abcd"))
    found = auroc(records.array([1, np.nan, 0, 2]), records.array([True, True, False, False]))
    assert found.value == 0.5


def test_auroc_equals_scikit_learns():
    random, ids = np.random.default_rng(0), [str(at) for at in range(40)]
    labels = random.random(40) < 0.4
    scores, records = (labels + 2 * random.random(40)).round(1), Records(ids, ids)
    found = auroc(records.array(scores), records.array(labels))
    assert found.low < found.value < found.high
    assert found.value == pytest.approx(roc_auc_score(labels, scores))


def test_one_error_that_scores_highest_does_not_show_that_errors_are_predicted():
    found = auroc(labelled(np.arange(8.0)), labelled(np.arange(8) == 7))
    assert found.value == found.high == 1 and found.low < 0.5


def test_a_drawn_statistic_keeps_its_limits_and_steps_and_needs_two_tables():
    values = labelled([0.0, 0, 1, 4, 9])
    found = summarise("x", drawn_means(values).round(), values, (0, 9), step=1)
    assert (found["x_low"], found["x"], found["x_high"]) == (0, 3, 9)
    assert summarise("x", drawn_means(values[:1]), values[:1])["x_low"].isnull()
