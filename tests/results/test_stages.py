from functools import cache

import numpy as np
import pytest
import xarray as xr
from support import rewiring
from support.results import PROVENANCE, labelled

import cellmech as cm
from cellmech.claims import CLAIMS
from cellmech.errors import InputError, NotRunError
from cellmech.figures.overview import stages_in_words
from cellmech.references.models import COUNTING, NAMING
from cellmech.results.intervals import estimate
from cellmech.results.paradigms import cells_at_their_peak, find_paradigm
from cellmech.results.saved_run import STAGE_SOURCES, Evidence
from cellmech.results.stages import find_stages_by_cells

EXAMPLES = cm.generate(6, 3, 4)


@cache
def measured(model, layers=None):
    pairs = cm.counterfactuals(model, EXAMPLES, "column", "swap")
    swap = cm.patch_regions(model, pairs, layers=layers, regions=[2, 4, 8, 10])
    return swap, cm.find_mechanism(model, EXAMPLES, question=False, controls=False)


def swap_map(effect, regions):
    variables = estimate("effect", labelled(effect, layer=range(len(effect[0])), region=regions))
    data = xr.Dataset(variables | {"weight": labelled([1.0] * len(effect))})
    return cm.Result("regions", data, PROVENANCE | {"settings": {"change": "column", "protocol": "swap"}})


@pytest.mark.parametrize(("name", "paradigm"), [("counting", "direct"), ("naming", "through the table")])
def test_rival_mechanisms_have_the_stages_of_their_wiring_and_differ_in_paradigm(wired, name, paradigm):
    swap, mechanism = measured(wired(name))
    assert cm.find_stages(swap, mechanism) == (range(4), range(4, 6), range(6, 9))
    assert find_paradigm(swap).name == paradigm
    assert (find_stages_by_cells(swap) is None) == (name == "counting")


def test_a_swap_map_alone_starts_stage_three_with_whatever_reaches_the_last_token(wired):
    assert cm.find_stages(measured(wired("naming"))[0]) == (range(4), range(4, 6), range(6, 9))
    assert cm.find_stages(measured(wired("counting"))[0]) == (range(4), range(4, 4), range(4, 9))


def test_stage_three_may_be_the_last_block(tmp_path):
    model = rewiring.load(rewiring.moved(COUNTING, mover=8), tmp_path)
    assert cm.find_stages(*measured(model, range(0, 9, 2))) == (range(4), range(4, 8), range(8, 9))


@pytest.mark.parametrize(("layers", "outcome"), [(None, "fails"), (range(0, 9, 2), "inconclusive")])
def test_an_empty_stage_two_fails_its_claim_unless_thinning_could_hide_one(layers, outcome, tmp_path):
    model = rewiring.load(rewiring.moved(NAMING, gatherer=3, mover=4), tmp_path)
    evidence = Evidence(dict(zip(STAGE_SOURCES, measured(model, layers), strict=True)))
    assert evidence.stages == (range(4), range(4, 4), range(4, 9))
    assert CLAIMS["stage-two-in-the-cells"].judge(evidence, gated=False).outcome == outcome


def test_no_head_is_placed_in_a_stage_by_the_swap_map_alone(wired):
    model = wired("counting")
    swap, mechanism = measured(model)
    results = {"accuracy": cm.measure_accuracy(model, EXAMPLES), "stages-column-swap": swap}
    results["coordinate-heads"] = cm.rank_coordinate_heads(model, cm.generate(16, 2, 4))
    rough, placed = Evidence(results), Evidence(results | {"column-mechanism": mechanism})
    checks = CLAIMS["coordinate-heads-are-in-stage-two"].checks
    # The locator is in block 5, which the map alone takes for Stage III.
    assert 5 in rough.stages.moving and "may truly begin later" in stages_in_words(rough)
    with pytest.raises(NotRunError, match="column-mechanism"):
        checks(rough)
    assert {check.outcome for check in checks(placed)} == {"holds"} and "later" not in stages_in_words(placed)
    assert "has no result" in stages_in_words(Evidence())


def test_other_results_give_no_stages(wired):
    swap, mechanism = measured(wired("counting"))
    assert cm.find_stages(mechanism) is None
    assert cm.find_stages(swap_map(np.zeros((5, 8, 2)), [2, 4])) is None
    with pytest.raises(InputError, match="find_mechanism"):
        cm.find_stages(swap, swap)
    with pytest.raises(InputError, match="other weights"):
        cm.find_stages(swap, measured(wired("naming"))[1])


def test_a_table_does_not_choose_the_layer_at_which_it_is_read():
    effect = np.zeros((6, 6, 2))
    effect[range(6), range(6)] = 1
    assert not cells_at_their_peak(swap_map(effect, [8, 10])).any()


def test_the_older_rule():
    def stages(cells):
        headers = [1, 1, 0.9, 0.6, 0.1, 0, 0, 0]
        effect = np.stack([np.array(part) / 2 for part in (headers, headers, cells, cells)], axis=-1)
        return find_stages_by_cells(swap_map([effect] * 3, [2, 4, 8, 10]))

    assert stages([0, 0.5, 0, 0.5, 0.8, 0.4, 0.3, 0]) == (range(4), range(4, 6), range(6, 8))
    assert stages([0, 0, 0, 0, 0, 0.08, 0, 0]) is None
