"""A model with heads in only some layers runs whatever reads the residual stream, and says the rest does not apply."""

import numpy as np
import oracle
import pytest
import tiny
from support.probing import EXAMPLES, scores

import cellmech as cm
from cellmech.errors import NotApplicableError

pytestmark = [
    pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer loads no hybrid"),
    pytest.mark.filterwarnings("ignore:Using one slow pass"),
]


@pytest.mark.parametrize("name", tiny.HYBRIDS)
def test_a_hybrid_answers_as_transformers_does(name, model_of, reference_of):
    model, (example,) = model_of(name), cm.generate(1, 2, 2)
    encoder = oracle.encoder(model)
    answer = cm.measure_accuracy(model, [example]).data["response"].item()
    whole = oracle.greedy(reference_of(name), encoder.tokenizer, encoder.encode(example.prompt).ids, 16)
    assert answer and whole.startswith(answer.rstrip("\ufffd"))


def test_a_hybrids_probes_equal_scikit_learn(model_of, reference_of):
    model = model_of("lfm2")
    expected, *_ = scores(model, reference_of("lfm2"), "cell", lambda seen: seen["residual"][2])
    r2 = cm.fit_probes(model, EXAMPLES).data["r2"].sel(token="cell", layer=2, target="index")
    np.testing.assert_allclose(r2, expected[:2], atol=1e-3)


@pytest.mark.parametrize("name", tiny.HYBRIDS)
def test_what_needs_heads_does_not_apply(name, model_of):
    model, examples = model_of(name), cm.generate(12, 2, 3)
    pairs = cm.counterfactuals(model, examples, "column", "question")
    for analysis in (
        lambda: cm.patch_heads(model, pairs, min_gap=0),
        lambda: cm.attribute_heads(model, pairs, min_gap=0),
        lambda: cm.rank_alignment_heads(model, examples, "row"),
        lambda: cm.rank_index_heads(model, examples, "row"),
        lambda: cm.ablate(model, examples, [(1, 0)]),
        lambda: cm.mask_table(model, examples[:1]),
        lambda: cm.hooks.ablate_heads(model, [(1, 0)]),
    ):
        with pytest.raises(NotApplicableError, match="1 of this model's 3 layers"):
            analysis()


@pytest.mark.slow
def test_no_step_of_a_study_fails_on_a_hybrid(study, folder_of, tmp_path):
    model = folder_of("lfm2", initializer_range=0.3)
    status, _, errors = study("--questions", 2, "--stage-two", "1-1", model=model)
    steps = cm.load_run(tmp_path / "run").manifest["analyses"]
    assert {name: step["message"] for name, step in steps.items() if step["status"] == "failed"} == {}
    assert status == 0, errors
    for name in ("accuracy", "probes-markdown", "column-mechanism", "effective-depth"):
        assert steps[name]["status"] == "done", steps[name]
    assert steps["mover-heads"]["status"] == "not applicable"
