from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from support.questions import OPEN, SHORT

import cellmech as cm
from cellmech.analyses.questions import attention_answers
from cellmech.analyses.questions.attention_answers import hit_and_chance, lowest_band, match_attention
from cellmech.analyses.questions.depth import first_layer
from cellmech.analyses.questions.masking import quarters
from cellmech.results.records import Records
from cellmech.tables.table import Merge
from cellmech.tasks.benchmarks import Question


@pytest.mark.parametrize(("format", "cells"), [("html", 6), ("markdown", 8)])
def test_a_merged_cell_counts_as_often_as_it_is_written(format, cells, llama):
    table = cm.Table(("team", "city"), [(name, "Oslo") for name in "abc"], merges=[Merge(0, 1, 2, 1)])
    data = match_attention(llama, [Question("q", "wtq", "Where?", ("Oslo",), table)], format=format, limits=SHORT).data
    assert float(data["answer_chance"].sel(top=1)) == pytest.approx((cells - 5) / cells)


def test_hits_follow_the_attended_cell_and_the_response(llama, monkeypatch):
    """Cells are nation, gold, China, 1,300, Japan and 7. Each question's attention is on one of them."""
    cases = [(2, "China"), (2, "China"), (2, "Japan"), (4, "Japan"), (4, "nothing")]
    questions = [replace(OPEN, id=str(at)) for at in range(len(cases))]
    rows = [
        {
            "cells": np.array([(row, column) for row in (-1, 0, 1) for column in (0, 1)]),
            "cell_attention": np.tile(np.eye(6)[cell] * 0.4 + 0.1, (3, 1)),
            "cell_tokens": np.array([1, 1, 2, 4, 1, 1]),
            "entropy": np.array([2.0, 1.0, 2.0]),
            "table_tokens": 20,
            "items": np.array([said]),
            "outcome": "right" if said == "China" else "wrong",
        }
        for cell, said in cases
    ]
    ids = [question.id for question in questions]
    monkeypatch.setattr(attention_answers, "observe", lambda *_, reads: [Records(ids, ids, rows)])
    result = match_attention(llama, questions)
    first = result.data.sel(top=1)
    expected = {
        "response_hit": 3 / 5,
        "response_chance": 4 / 5 / 6,
        "answer_hit": 3 / 5,
        "answer_chance": 1 / 6,
        "accuracy_given_hit": 2 / 3,
        "accuracy_given_miss": 0,
        "miss_among_errors": 2 / 3,
        "focus_chance": 0.2,
    }
    assert {name: float(first[name]) for name in expected} == pytest.approx(expected)
    assert_allclose(first["focus"], (3 * 0.5 + 2 * 0.1) / 5)
    assert first["auroc"].sel(signal="right cell") == pytest.approx(5 / 6)
    assert result.settings["layers"] == [1]
    assert result.data["answer_chance"].sel(top=20) == 1


def test_chance_is_that_of_random_cells():
    random, holding = np.random.default_rng(0), np.arange(12) < 3
    hits, chances = zip(*(hit_and_chance(random.random(12), holding, 4) for _ in range(3000)), strict=True)
    assert np.mean(hits) == pytest.approx(chances[0], abs=0.03)


def test_layers_are_chosen_by_the_stated_rules():
    assert lowest_band(abs(np.arange(32) - 12.5)) == list(range(10, 16))
    assert list(quarters(24).values()) == [range(at, at + 6) for at in (0, 6, 12, 18)]
    for depth in range(1, 12):
        assert [layer for band in quarters(depth).values() for layer in band] == list(range(depth))
    settled = xr.DataArray([[False, True, False, True], [False] * 4], {"case": [0, 1], "layer": range(4)})
    assert first_layer(settled).to_numpy().tolist() == [1, 3]
