import numpy as np
import oracle
import pytest
import torch
import xarray as xr
from scipy.stats import ttest_1samp
from support.steering import slots

import cellmech as cm
from cellmech.analyses.lookups.steering_search import _around, _best, _reliably_positive, _trial
from cellmech.tasks.lookup import Lookup


def test_the_settings_tried_score_as_in_transformers(llama, reference_of):
    table = cm.Table(list("nabcde"), [["Ann", "cat", "Oslo", "fig", "red", "May"], ["Bo", *"vwxyz"]])
    example = Lookup("0", table, (0,), (2,))
    vectors = cm.fit_shift_vectors(llama, [example], largest=4)
    data, encoder = vectors.data, oracle.encoder(llama)
    tokens = encoder.encode(example.prompt)
    aimed = encoder.encode(example.prompt, " fig").ids[len(tokens)]
    unit, at = torch.tensor(data["vector"].sel(distance=1).values), torch.tensor(slots(tokens, 2))

    def probability(layers, alpha):
        edits = {n: lambda x, n=n: x.index_add_(0, at, alpha * unit[n]) for n in layers}
        said = oracle.run(reference_of("llama"), tokens.ids, residual=edits)[0].logits[0, -1].softmax(-1)
        return float(said[aimed])

    tried = [data[f"tried_{name}"].values.tolist() for name in ("first_layer", "last_layer", "alpha")]
    expected = [probability(range(first, last + 1), alpha) for first, last, alpha in zip(*tried, strict=True)]
    assert data["tried_aimed"].values.tolist() == pytest.approx(expected, rel=1e-4)
    chosen = vectors.provenance["chosen"]
    assert probability(chosen["layers"], chosen["alpha"]) == pytest.approx(expected[chosen["index"]], rel=1e-5)

    steered = cm.steer(llama, cm.generate(4, 2, 8), vectors, shifts=[-1], alphas=[], compositions=1)
    assert (steered.settings["layers"], steered.settings["alpha"]) == (chosen["layers"], chosen["alpha"])


@pytest.mark.parametrize("shift", [1, -1, 2, -2])
def test_no_trial_aims_at_an_edge_where_overshooting_would_look_right(shift):
    lookup = _trial(cm.generate(1, 5, 9)[0], shift).lookup
    assert lookup.table.shape == (2, 6) and lookup.cell[1] + shift in (2, 3, 4)


def test_a_setting_that_only_spoils_the_answer_never_wins():
    def best(pushes):
        tried = {"aimed": [0.0, 0.3, 0.2], "asked": [0.9, 0.1, 0.5], "pushes": pushes}
        return _best(xr.Dataset({name: ("setting", values) for name, values in tried.items()}))

    assert (best([True, False, True]), best([True, True, True]), best([False, False, False])) == (2, 1, 0)


def test_a_push_is_reliable_where_scipys_t_test_says_so():
    values = np.random.default_rng(0).normal(1, 1, (5, 50))
    expected = ttest_1samp(values, 0, alternative="greater").pvalue < 0.025
    assert 0 < expected.sum() < 50 and (_reliably_positive(values) == expected).all()


def test_each_layer_of_the_best_band_is_tried_alone_and_the_band_with_its_better_neighbour():
    settings = _around([(0, 1), (2, 3), (4, 5), (6,)], np.array([1.0, 5, 2, 3]))
    assert {layers for layers, _ in settings} == {(2,), (3,), (2, 3), (2, 3, 4, 5)}
    assert {((2,), 1), ((3,), 1), ((2, 3), 8)} <= set(settings)


def test_an_unusable_trial_is_counted_and_another_is_taken(llama):
    alike = cm.Table(list("nabcde"), [["Ann", *(f"red {letter}" for letter in "vwxyz")]])
    examples = [Lookup("alike", alike, (0,), (1,)), *cm.generate(12, 2, 6)]
    chosen = cm.fit_shift_vectors(llama, examples, largest=2, trials=2).provenance["chosen"]
    assert chosen["trials"] == 2 and "starts like another" in chosen["excluded"]["alike"]
