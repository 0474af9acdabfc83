import oracle
import pytest
from support.lookups import EXAMPLES

import cellmech as cm
from cellmech.analyses.lookups.noise import add_noise


@pytest.mark.parametrize("format", ["markdown", "csv", "html"])
def test_filler_has_as_many_tokens_as_the_delimiters(llama, format):
    for example in cm.generate(6, 3, 5, format=format):
        noisy = add_noise(oracle.encoder(llama), example, 2, seed=0)
        none, pipes_before, filler_before, pipes_after, filler_after = noisy.prompts
        assert len(none) < len(pipes_before) == len(filler_before) and len(none) < len(pipes_after) == len(filler_after)
        target, mark = (
            ("cell", *noisy.asked.example.cell),
            {"markdown": "|", "csv": ",", "html": "</td>"}[format],
        )
        ahead = [p.text[: p.text.spans[target].start].count(mark) for p in noisy.prompts]
        assert [count - ahead[0] for count in ahead] == [0, 2, 0, 0, 0]
        assert [p.text.count(mark) - none.text.count(mark) for p in noisy.prompts] == [0, 2, 0, 2, 0]
        assert all(p.text.part(target) == noisy.asked.example.answers[0] for p in noisy.prompts)


def test_noise_is_scored_on_the_noisy_prompts(llama, reference_of, monkeypatch):
    said = []
    monkeypatch.setattr(
        "cellmech.analyses.lookups.answering.classify",
        lambda _, line: said.append(line) or ("exact" if len(said) == 1 else "wrong column"),
    )
    result, noisy = (
        cm.inject_noise(llama, EXAMPLES[:1]),
        add_noise(oracle.encoder(llama), EXAMPLES[0], 2, seed=0),
    )
    assert said == [
        oracle.greedy(reference_of("llama"), llama.tokenizer, p.ids, noisy.asked.limit) for p in noisy.prompts
    ]
    assert result.data["drop"].values.tolist() == [0, 1, 1, 1, 1]
