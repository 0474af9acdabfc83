import numpy as np
import oracle
import pytest
from support.head_sets import EVERY, Loop, usable

import cellmech as cm
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import contrasts
from cellmech.engine.trace import Run


def test_faithfulness_equals_the_loop(architecture, model_of, reference_of):
    model, heads = model_of(architecture), [(0, 1), (1, 0), (1, 3), (2, 2)]
    (pair,) = usable(model, 1)
    loop, result = Loop(model, reference_of(architecture), pair), cm.measure_faithfulness(model, pair, heads, min_gap=0)
    random = [list(map(tuple, own)) for own in list(result.provenance["head_sets"].values())[1:]]
    expected = {
        "faithfulness": loop.faithfulness(heads),
        "empty_faithfulness": loop.faithfulness([]),
        "removal_cost": loop.effect(heads, "noise"),
        "random_faithfulness": np.mean([loop.faithfulness(own) for own in random]),
    }
    assert {name: float(result.data[name]) for name in expected} == pytest.approx(expected, abs=5e-3)
    assert cm.measure_faithfulness(model, pair, EVERY, min_gap=0).data["faithfulness"] == 1


def test_every_head_patched_from_the_clean_run_has_faithfulness_1(architecture, model_of):
    """The full set needs no edit, so its 1 says nothing of the patching. Here every head is really written."""
    model = model_of(architecture)
    runner, pair = Runner(model), usable(model, 1)[0].encode(oracle.encoder(model))
    (contrast,) = contrasts(runner, [pair])
    (rewritten,) = runner.run([Run(pair.clean.ids, contrast.everywhere(EVERY), contrast.clean)])
    clean, corrupt, kept = runner.margins([contrast.clean, contrast.corrupt, rewritten], pair.answer, pair.foil)
    assert float((kept - corrupt) / (clean - corrupt)) == pytest.approx(1, abs=2e-3)


def test_a_table_pair_that_does_not_line_up_is_excluded_and_counted(llama):
    pairs = cm.counterfactuals(llama, cm.generate(24, 4, 4), "both", "question")
    encoded = {pair.id: pair.encode(oracle.encoder(llama)) for pair in pairs}
    ragged = {name for name, own in encoded.items() if len(own.clean) != len(own.corrupt)}
    assert ragged
    for found in (
        cm.attribute_heads(llama, pairs, min_gap=0),
        cm.measure_faithfulness(llama, pairs, EVERY[:2], min_gap=0),
    ):
        assert all("line up" in found.excluded[name] for name in ragged) and found.data.sizes["example"]
