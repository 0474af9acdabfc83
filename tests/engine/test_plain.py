import oracle
import pytest
import tiny
import torch
from torch.testing import assert_close

from cellmech.analyses.questions.masking import hide
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run
from cellmech.errors import NotApplicableError

IDS = range(5, 105)


@pytest.mark.parametrize(("layers_that_fit", "passes"), [(3, 1), (2, 2), (0.5, 3)])
def test_plain_patterns_keep_within_the_budget(layers_that_fit, passes, llama, reference_of, monkeypatch):
    one_layer = 4 * len(IDS) ** 2 * 4
    runner = Runner(llama, memory=int(2.2 * layers_that_fit * one_layer), packed=False)
    (trace,) = runner.run([Run(IDS, keep=EVERYTHING)])
    assert trace.nbytes <= 1.1 * len(IDS) * runner.budget.token_bytes

    made, forward = [], runner.adapter.forward
    monkeypatch.setattr(runner.adapter, "forward", lambda tokens: made.append(tokens) or forward(tokens))
    for layer, expected in enumerate(oracle.run(reference_of("llama"), IDS, output_attentions=True)[0].attentions):
        assert_close(trace.attention(layer, range(len(IDS))), expected[0])
        assert sum(held.nbytes for held in runner._patterns._held.values()) <= max(1, layers_that_fit) * one_layer
    assert len(made) == passes


def test_a_plain_pattern_is_the_one_that_a_users_hook_leaves(llama):
    with llama.hooks(fwd_hooks=[("blocks.1.attn.hook_pattern", lambda pattern, hook: pattern / 4)]):
        (trace,) = Runner(llama, packed=False).run([Run(IDS, keep=EVERYTHING)])
        totals = [trace.attention(layer, [50]).sum(-1) for layer in range(3)]
    assert_close(torch.cat(totals, dim=1), torch.tensor([1, 0.25, 1]).expand(4, 3))


@pytest.mark.parametrize("packed", [True, False])
def test_a_token_whose_whole_window_is_hidden_attends_to_nothing(packed, model_of):
    hidden = range(20, 60)
    run = Run(IDS, hide(hidden, [0], "before-softmax", "all"), keep=EVERYTHING)
    (trace,) = Runner(model_of("mistral"), packed=packed).run([run])
    silent = trace["z", 0].flatten(1).norm(dim=1) == 0
    assert silent.nonzero().flatten().tolist() == list(range(hidden.start + tiny.WINDOW - 1, hidden.stop))


@pytest.mark.skipif(tiny.HOOKED, reason="only the bridge has hooks that come too late")
def test_an_edit_of_a_pattern_that_is_already_used_is_refused(model_of):
    with pytest.raises(NotApplicableError, match="cannot be edited"):
        Runner(model_of("gptj"), packed=False).run([Run(IDS, hide(range(20, 60), [0], "after-softmax", "all"))])
