import torch
from support.lookups import EXAMPLES

import cellmech as cm
from cellmech.engine.generation import generate, stream
from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, Run


def test_batched_generation_equals_transformers_one_at_a_time(architecture, model_of, reference_of):
    runner, limits = Runner(model_of(architecture)), [7, 3, 5]
    prompts = [runner.encoder.encode(example.prompt) for example in EXAMPLES]
    generations = generate(runner, [Run(p.ids, shared=p.shared) for p in prompts], limits, done=lambda text: False)
    for prompt, limit, generation in zip(prompts, limits, generations, strict=True):
        expected = reference_of(architecture).generate(
            torch.tensor([prompt.ids]), max_new_tokens=limit, do_sample=False
        )
        assert generation.tokens == expected[0, len(prompt) :].tolist()


def test_a_stream_admits_prompts_as_others_end_and_says_the_same(llama):
    runner, limits, admitted = Runner(llama), [9, 2, 3, 2, 4], []
    prompts = [runner.encoder.encode(example.prompt).ids[-40:] for example in cm.generate(5, 3, 4)]
    expected = generate(runner, [Run(ids) for ids in prompts], limits, done=lambda text: False)

    def admit(ids, limit):
        admitted.append(ids)
        return [(runner.run([Run(ids, keep=CACHE)], room=9)[0], limit)]

    two = 2 * expected[0].trace.nbytes
    ended = [
        (n, one.tokens, len(admitted)) for n, one in stream(runner, map(admit, prompts, limits), lambda _: False, two)
    ]
    assert [(n, waiting) for n, _, waiting in ended] == [(1, 2), (2, 3), (3, 4), (0, 5), (4, 5)]
    assert all(tokens == expected[n].tokens for n, tokens, _ in ended)
