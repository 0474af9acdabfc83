import pytest
import torch
from numpy.testing import assert_allclose
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain

from cellmech.analyses.questions.masking import hide, mask_table
from cellmech.engine.backends.models import encoder_for
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run
from cellmech.tasks.questions import pose


@pytest.mark.parametrize("packed", [True, False])
def test_a_table_masked_before_every_softmax_cannot_reach_the_answer(architecture, packed, model_of):
    runner = Runner(model_of(architecture), packed=packed)
    tokens = runner.encoder.encode(pose(QUESTIONS[0]).prompt)
    table, other = tokens.touching("table"), list(tokens.ids)
    other[table.start : table.stop] = reversed(other[table.start : table.stop])

    def leak(when, layers):
        runs = [Run(ids, hide(table, layers, when, "all")) for ids in (tokens.ids, other)]
        first, second = runner.logits([one.trace for one in generate(runner, runs, [2, 2])])
        return (first - second).abs().max()

    assert leak("before-softmax", range(3)) < 1e-4
    assert leak("before-softmax", range(2)) > 1e-2
    assert leak("after-softmax", range(3)) > 1e-2


@pytest.mark.parametrize("readers", ["all", "after-table"])
def test_masking_equals_a_mask_given_to_transformers(readers, llama, reference_of):
    options = {"bands": {"all": range(3)}, "when": "before-softmax", "readers": readers, "limits": LIMITS}
    data = mask_table(llama, QUESTIONS[:1], **options).data
    plain = Plain(llama, reference_of("llama"), QUESTIONS[0])
    table, ids = plain.keys("table"), torch.tensor([plain.tokens.ids])
    mask = torch.full((len(plain.tokens),) * 2, -1e30).triu(1)
    mask[0 if readers == "all" else table[-1] + 1 :, table] = -1e30
    clean = plain.output.logits[0, len(plain.tokens) - 1].log_softmax(-1)
    masked = reference_of("llama")(ids, attention_mask=mask[None, None]).logits[0, -1].log_softmax(-1)
    assert_allclose(data["divergence"], [0, (clean.exp() * (clean - masked)).sum()], **CLOSE)


def test_masking_after_the_softmax_equals_zeroing_in_a_hook(llama):
    data = mask_table(llama, QUESTIONS[:1], bands={"middle": [1]}, limits=LIMITS).data
    tokens = encoder_for(llama).encode(pose(QUESTIONS[0]).prompt)
    ids, table = torch.tensor([tokens.ids]), torch.tensor(tokens.touching("table"))
    hooks = [("blocks.1.attn.hook_pattern", lambda pattern, hook: pattern.index_fill(-1, table, 0))]
    with torch.no_grad():
        clean, masked = (llama.run_with_hooks(ids, fwd_hooks=h)[0, -1].log_softmax(-1) for h in ([], hooks))
    assert_allclose(data["divergence"].sel(condition="middle"), (clean.exp() * (clean - masked)).sum(), **CLOSE)
