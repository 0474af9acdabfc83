import oracle
import pytest
import torch
from torch.testing import assert_close

import cellmech as cm
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run

CLEAN, CORRUPT = list(range(300, 312)), list(range(400, 412))


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def test_each_closure_equals_a_torch_hook_on_transformers(architecture, model_of, reference_of):
    model, hf = model_of(architecture), reference_of(architecture)
    cache, seen = model.run_with_cache(torch.tensor([CLEAN]))[1], oracle.run(hf, CLEAN)[1]
    vector, every = torch.linspace(-1, 1, 64), slice(None)
    cases = [
        (
            cm.hooks.patch_residual(model, 1, cache, slice(3, 6)),
            {"residual": {1: oracle.write(slice(3, 6), seen["residual"][1][3:6])}},
        ),
        (
            cm.hooks.patch_heads(model, [(1, 3)], cache),
            {"z": {1: oracle.write((-1, 3), seen["z"][1][-1, 3])}},
        ),
        (
            cm.hooks.ablate_heads(model, [(0, 1), (2, 0)]),
            {"z": {0: oracle.write((every, 1), 0), 2: oracle.write((every, 0), 0)}},
        ),
        (
            cm.hooks.ablate_heads(model, [(1, 2)], mean_of=cache),
            {"z": {1: oracle.write((every, 2), seen["z"][1][:, 2].mean(0))}},
        ),
        (
            cm.hooks.add_vector(model, 2, vector, [4, -1]),
            {"residual": {2: lambda x: x.index_add_(0, torch.tensor([4, 11]), vector.expand(2, -1))}},
        ),
        (cm.hooks.add_vector(model, 0, vector), {"residual": {0: lambda x: x.add_(vector)}}),
    ]
    unhooked = oracle.run(hf, CORRUPT)[0].logits
    for hooks, edits in cases:
        expected = oracle.run(hf, CORRUPT, **edits)[0].logits
        assert_close(model.run_with_hooks(torch.tensor([CORRUPT]), fwd_hooks=hooks).cpu(), expected, atol=1e-4, rtol=0)
        assert (expected - unhooked).abs().max() > 1e-2
    assert_close(model(torch.tensor([CORRUPT])).cpu(), unhooked, atol=1e-4, rtol=0)


def test_closures_hold_while_the_model_generates(llama, reference_of):
    vector = 3 * torch.linspace(-1, 1, 64)
    hooks = cm.hooks.add_vector(llama, 1, vector, -1) + cm.hooks.ablate_heads(llama, [(0, 0)])
    with cm.hooks.attached(llama, hooks):
        generated = llama.generate(torch.tensor([CLEAN]), max_new_tokens=4, do_sample=False, verbose=False)
    edits, ids = (
        {"residual": {1: lambda x: x[11].add_(vector)}, "z": {0: oracle.write((slice(None), 0), 0)}},
        list(CLEAN),
    )
    for _ in range(4):
        ids.append(int(oracle.run(reference_of("llama"), ids, **edits)[0].logits[0, -1].argmax()))
    assert generated[0].tolist() == ids


def test_a_hook_that_never_fired_is_an_error(llama):
    hooks = cm.hooks.ablate_heads(llama, [(2, 0)])
    with pytest.raises(cm.CellmechError, match="never fired"), cm.hooks.attached(llama, hooks):
        llama(torch.tensor([CLEAN]), stop_at_layer=1)
    with (
        pytest.raises(cm.CellmechError, match="no hook named"),
        cm.hooks.attached(llama, [("blocks.0.typo", print)]),
    ):
        pass


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_no_hook_outlives_an_error_and_the_users_own_stay(llama, error):
    tokens = torch.tensor([CLEAN])
    bare = llama(tokens)
    with llama.hooks(fwd_hooks=cm.hooks.ablate_heads(llama, [(0, 0)])):
        own = llama(tokens)
        with pytest.raises(error), cm.hooks.attached(llama, cm.hooks.ablate_heads(llama, [(1, 1)])):
            raise error
        assert torch.equal(llama(tokens), own) and not torch.equal(own, bare)
    assert torch.equal(llama(tokens), bare)


def test_a_selection_that_misses_is_refused(llama):
    cache = llama.run_with_cache(torch.tensor([CLEAN]))[1]
    for message, make in [
        ("no layer 3", lambda: cm.hooks.patch_residual(llama, 3, cache, 0)),
        ("no head 4", lambda: cm.hooks.ablate_heads(llama, [(0, 4)])),
        ("No head", lambda: cm.hooks.patch_heads(llama, [], cache)),
        ("Positions", lambda: cm.hooks.patch_residual(llama, 0, cache, slice(5, 5))),
        ("runs past", lambda: cm.hooks.patch_residual(llama, 0, cache, slice(5, 50))),
        ("cache has no", lambda: cm.hooks.patch_residual(llama, 0, {}, 0)),
        ("shape", lambda: cm.hooks.add_vector(llama, 0, torch.ones(3))),
        (
            "Positions",
            lambda: llama.run_with_hooks(
                torch.tensor([CLEAN[:5]]), fwd_hooks=cm.hooks.patch_residual(llama, 0, cache, 9)
            ),
        ),
    ]:
        with pytest.raises(cm.CellmechError, match=message):
            make()


def adding(vector, position):
    return lambda residual: residual[position].add_(vector)


def greedy(hf, ids, count, **edits):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(oracle.run(hf, ids, **edits)[0].logits[0, -1].argmax()))
    return ids


@pytest.mark.parametrize("cached", [True, False])
def test_a_position_from_the_end_stays_on_the_prompt_in_generate(llama, reference_of, cached):
    hf, vector = reference_of("llama"), 30 * torch.linspace(-1, 1, 64)
    hooks = cm.hooks.add_vector(llama, 1, vector, -1)
    # The same hooks serve each prompt, even one that continues the last.
    for prompt in (CLEAN, [*CLEAN, 7, 8, 9, 10], CLEAN[:1]):
        with cm.hooks.attached(llama, hooks):
            found = llama.generate(
                torch.tensor([prompt]), max_new_tokens=4, do_sample=False, use_past_kv_cache=cached, verbose=False
            )
        expected = greedy(hf, prompt, 4, residual={1: adding(vector, len(prompt) - 1)})
        assert found[0].tolist() == expected != greedy(hf, prompt, 4, residual={1: adding(vector, -1)})


def test_outside_generate_a_longer_pass_is_a_new_prompt(llama, reference_of):
    vector = 3 * torch.linspace(-1, 1, 64)
    hooks = cm.hooks.add_vector(llama, 1, vector, -1)
    for prompt in (CLEAN[:-1], CLEAN):
        expected = oracle.run(reference_of("llama"), prompt, residual={1: adding(vector, -1)})[0].logits
        assert_close(llama.run_with_hooks(torch.tensor([prompt]), fwd_hooks=hooks).cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore:Using one slow pass")
def test_a_position_from_the_end_stays_on_each_prompt_while_the_engine_decodes(llama, reference_of):
    vector, prompts = 30 * torch.linspace(-1, 1, 64), [CLEAN, CORRUPT[:11]]
    with cm.hooks.attached(llama, cm.hooks.add_vector(llama, 1, vector, -1)):
        said = generate(Runner(llama), [Run(prompt) for prompt in prompts], [4, 4], done=lambda text: False)
    for prompt, generation in zip(prompts, said, strict=True):
        edits = {1: adding(vector, len(prompt) - 1)}
        assert prompt + generation.tokens == greedy(reference_of("llama"), prompt, 4, residual=edits)


@pytest.mark.parametrize("architecture", ["llama", "deepseek_v2"])
def test_a_cache_without_its_batch_axis_patches_alike(model_of, architecture):
    model = model_of(architecture)

    def logits(cache):
        hooks = cm.hooks.patch_residual(model, 1, cache, slice(3, 6)) + cm.hooks.patch_heads(model, [(1, 3)], cache)
        hooks += cm.hooks.ablate_heads(model, [(2, 2)], mean_of=cache)
        return model.run_with_hooks(torch.tensor([CORRUPT]), fwd_hooks=hooks)

    whole, bare = (model.run_with_cache(torch.tensor([CLEAN]), remove_batch_dim=drop)[1] for drop in (False, True))
    assert torch.equal(logits(bare), logits(whole))
