import numpy as np
from numpy.testing import assert_allclose
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain
from support.questions import FACT, OPEN, SHORT, SUM

from cellmech.analyses.questions.depth import measure_depth
from cellmech.figures.registry import view


def test_the_lens_equals_plain_decoding_and_ends_at_the_logits(architecture, model_of, reference_of):
    model, reference = model_of(architecture), reference_of(architecture)
    plain = Plain(model, reference, QUESTIONS[0])
    data = measure_depth(model, QUESTIONS[:1], limits=LIMITS).data.sel(task="tables")
    final = plain.output.logits[0, plain.steps].log_softmax(-1)
    norm = reference.transformer.ln_f if architecture == "gpt2" else reference.model.norm
    scaling = getattr(reference.config, "logits_scaling", 1)
    for layer, hidden in enumerate(plain.output.hidden_states[1:-1]):
        lens = (reference.lm_head(norm(hidden[0, plain.steps])) / scaling).log_softmax(-1)
        common = [len({*a.topk(5)[1].tolist()} & {*b.topk(5)[1].tolist()}) for a, b in zip(lens, final, strict=True)]
        assert_allclose(data["kl"][layer], (final.exp() * (final - lens)).sum(-1).mean(), **CLOSE)
        assert_allclose(data["top_overlap"][layer], np.mean(common) / 5, **CLOSE)
    assert_allclose([data["kl"][-1], data["top_overlap"][-1]], [0, 1], atol=1e-5)


def test_depth_counts_the_responses_that_were_cut_off(llama):
    result = measure_depth(llama, [OPEN, FACT], [SUM], limits=SHORT)
    assert result.data["count"].sel(ending="cut off").to_numpy().tolist() == [2, 1]
    assert "1 of 1 responses" in view(result).finding(result)


def test_depth_is_read_from_each_tasks_own_curve(llama):
    data = measure_depth(llama, [OPEN, FACT], [SUM], kl_threshold=0.5, limits=SHORT).data
    alone = measure_depth(llama, [OPEN, FACT], limits=SHORT).data
    assert_allclose(data["kl"].sel(task="tables"), alone["kl"].sel(task="tables"), atol=1e-5)
    for task in ("tables", "maths"):
        own = data.sel(task=task)
        expected = [np.argmax(own["top_overlap"].to_numpy() > 0.3), np.argmax(own["kl"].to_numpy() < 0.5)]
        assert own["depth"].sel(rule=["overlap", "kl"]).to_numpy().tolist() == expected
