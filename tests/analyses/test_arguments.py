"""Numbers and lists of examples as users give them."""

from itertools import repeat

import numpy as np
import pytest
import torch

import cellmech as cm
from cellmech.errors import InputError
from cellmech.tasks.listing import listed_lookups

EXAMPLES = cm.generate(2, 3, 4)
HUGE = 10**10


def pairs(model):
    return cm.counterfactuals(model, EXAMPLES, "row", "question")


def test_numpys_numbers_generate_what_pythons_do():
    found = cm.generate(np.int64(2), np.int32(3), np.array([4, 6]), np.int64(7))
    assert found == cm.generate(2, 3, (4, 6), 7)
    tables = (example.table for example in found)
    assert cm.draw_lookups(tables, np.int64(2), np.int64(2), 3, np.uint8(1)) == cm.draw_lookups(
        [e.table for e in found], 2, 2, 3, 1
    )


def test_joined_lists_are_measured_as_they_are_apart(llama):
    first, second = cm.generate(2, 4, 4), cm.generate(2, 5, 5)
    joined = cm.measure_binding(llama, first + second).data["margin_by_example"]
    assert joined["example"].values.tolist() == ["0-0", "0-1", "0-0#2", "0-1#2"]
    apart = [cm.measure_binding(llama, part).data["margin_by_example"] for part in (first, second)]
    np.testing.assert_allclose(joined, np.concatenate(apart), atol=1e-5)
    made_apart = cm.counterfactuals(llama, first) + cm.counterfactuals(llama, second)
    result = cm.patch_heads(llama, made_apart, min_gap=0)
    assert result.data.sizes["example"] + len(result.excluded) == 4


def test_an_example_that_is_there_twice_is_refused_and_exclusions_are_kept():
    with pytest.raises(InputError, match="Drop the repeat"):
        listed_lookups(cm.generate(2, 4, 4) + cm.generate(3, 4, 4))
    drawn = cm.draw_lookups(cm.Table(["k", "a"], [["x", "1"], ["y", "2"]]), 3, 2, 2)
    drawn += EXAMPLES
    assert listed_lookups(drawn).excluded == {"0-2": "every cell was asked already"} and drawn[2] is EXAMPLES[0]


def test_provenance_tells_examples_apart_whatever_their_order(llama):
    def noted(examples):
        return cm.rank_alignment_heads(llama, examples, "row").provenance["examples"]

    one, two, wider = (noted(cm.generate(2, 2, columns, seed)) for seed, columns in ((1, 3), (2, 3), (1, 4)))
    assert (one["seeds"], two["seeds"], one["count"]) == ([1], [2], 2)
    assert len({one["digest"], two["digest"], wider["digest"]}) == 3 and noted(cm.generate(2, 2, 3, 1)[::-1]) == one


FRACTIONS = {
    "ablate": lambda model: cm.ablate(model, EXAMPLES, [(1.5, 0.9)]),
    "faithfulness": lambda model: cm.measure_faithfulness(model, pairs(model), [(1, 0.9)]),
    "hooked heads": lambda model: cm.hooks.ablate_heads(model, [(1.5, 0.9)]),
    "hooked layer": lambda model: cm.hooks.add_vector(model, 1.5, torch.zeros(model.cfg.d_model)),
    "at": lambda model: cm.rank_alignment_heads(model, EXAMPLES, "row").at([(1.5, 0.9)]),
    "top": lambda model: cm.rank_alignment_heads(model, EXAMPLES, "row").top(1.5),
    "layers": lambda model: cm.patch_heads(model, pairs(model), layers=[1.5]),
    "regions": lambda model: cm.patch_regions(model, pairs(model), regions=[1.5]),
    "vectors": lambda model: cm.fit_shift_vectors(model, EXAMPLES, [1.5]),
    "shifts": lambda model: cm.steer(model, EXAMPLES, "unread.nc", shifts=[1.5]),
    "bands": lambda model: cm.mask_table(model, EXAMPLES, bands={"a": [0.5]}),
    "band": lambda model: cm.match_attention(model, EXAMPLES, layers=[0.5]),
    "size": lambda model: cm.generate(2, rows=4.5),
    "count": lambda model: cm.generate(2.5),
}


@pytest.mark.parametrize("call", FRACTIONS)
def test_a_fraction_is_never_rounded(llama, call):
    with pytest.raises(InputError, match="must be a whole number"):
        FRACTIONS[call](llama)


def test_a_head_may_come_from_a_frame_of_floats_but_not_alone(llama):
    assert len(cm.hooks.ablate_heads(llama, np.array([[1.0, 0.0], [2.0, 3.0]]))) == 2
    with pytest.raises(InputError, match=r"such as \[\(9, 6\)\]"):
        cm.ablate(llama, EXAMPLES, (1, 0))


TOO_MANY = {
    "generate": lambda model: cm.generate(HUGE),
    "draw": lambda model: cm.draw_lookups([EXAMPLES[0].table], HUGE),
    "endless": lambda model: cm.measure_binding(model, repeat(EXAMPLES[0])),
    "ablate": lambda model: cm.ablate(model, EXAMPLES, [(0, 0)], controls=HUGE),
    "index": lambda model: cm.patch_index_heads(
        model, EXAMPLES, "row", cell_heads=[], delimiter_heads=[], controls=HUGE
    ),
    "faithfulness": lambda model: cm.measure_faithfulness(model, pairs(model), [(0, 0)], controls=HUGE),
    "circuit": lambda model: cm.find_circuit(model, pairs(model), controls=HUGE),
    "steps": lambda model: cm.attribute_heads(model, pairs(model), steps=HUGE),
    "noise": lambda model: cm.inject_noise(model, EXAMPLES, delimiters=HUGE),
    "shift": lambda model: cm.fit_shift_vectors(model, EXAMPLES, largest=HUGE),
    "layers": lambda model: cm.patch_heads(model, pairs(model), layers=range(HUGE)),
    "needles": lambda model: cm.rank_retrieval_heads(model, HUGE),
    "sentences": lambda model: cm.rank_retrieval_heads(model, 1, sentences=HUGE),
    "limits": lambda model: cm.measure_attention(model, EXAMPLES, limits=cm.Limits(HUGE)),
}


@pytest.mark.parametrize("call", TOO_MANY)
def test_a_huge_count_is_refused_with_its_limit(llama, call):
    with pytest.raises(InputError, match=r"(at most|more than) [\d,]+"):
        TOO_MANY[call](llama)
