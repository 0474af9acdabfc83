import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.results import ranking

import cellmech as cm
from cellmech.figures.registry import view
from cellmech.results.families import active_heads
from cellmech.results.heads import share_in_layers


def sparse(head):
    """Ranks eight heads on six tables. One of them works, and the rest tie at 0."""
    scores = np.zeros((6, 4, 2))
    scores[:, head[0], head[1]] = 0.9
    return ranking(scores)


def test_idle_heads_neither_hide_where_a_family_lies_nor_place_it():
    assert active_heads(sparse((3, 1)), 4) == [(3, 1)]
    assert share_in_layers(sparse((3, 1)), 4, range(3, 4)).low == 1
    assert share_in_layers(sparse((3, 1)), 4, range(2)).high == 0


def test_idle_heads_that_tie_are_not_found_again():
    data = cm.compare_rankings(sparse((3, 1)), sparse((2, 0)), top=4).data
    assert (data["overlap"], data["active_overlap_high"]) == (0.75, 0)
    same = cm.compare_rankings(sparse((3, 1)), sparse((3, 1)), top=4)
    assert same.data["active_overlap_low"] == 1
    assert [(trace.x, trace.y) for trace in same.figure().data] == [((3,), (1,))] * 2
    assert "they have 1 and 1" in view(same).finding(same)


@given(st.lists(st.integers(-30, 30), min_size=8, max_size=8), st.integers(1, 8))
def test_a_family_is_the_start_of_the_ranking_down_to_a_tenth_of_the_best(scores, top):
    result = ranking([np.reshape(scores, (4, 2))] * 2)
    count = sum(score > 0 and score >= 0.1 * max(scores) for score in scores)
    assert active_heads(result, top) == result.top(min(top, max(1, count)))
