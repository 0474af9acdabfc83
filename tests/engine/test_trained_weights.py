"""Mechanics on trained weights, whose activations are far less tame than random ones."""

import os
from random import Random

import oracle
import pytest
from tiny import TRAINED
from transformers import AutoModelForCausalLM, AutoTokenizer

import cellmech as cm
from cellmech.tasks.counterfactuals import PROTOCOLS, make_pairs
from cellmech.tasks.tokens import Encoder

SERVED = [
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    TRAINED,
    "openai-community/gpt2",
]


@pytest.fixture(scope="module")
def hf(trained):
    return AutoModelForCausalLM.from_pretrained(TRAINED, dtype="float32").eval()


def test_sampled_cells_equal_the_loop(trained, hf):
    pairs, layers = cm.counterfactuals(trained, cm.generate(3, 3, 4), "column", "swap"), [2, 17, 28]
    regions = cm.patch_regions(trained, pairs, layers=layers, regions=[4, 10, 12, 15], min_gap=0)
    pair = next(pair for pair in pairs if pair.id == regions.data["example"][0])
    heads, encoded = cm.patch_heads(trained, [pair], min_gap=0), pair.encode(oracle.encoder(trained))
    seen, random = oracle.run(hf, encoded.clean.ids)[1], Random(0)
    assert regions.provenance["engine"] == heads.provenance["engine"] == "packed"
    for layer, number in zip(layers * 2, [4, 10, 15, 12, 4, 10], strict=True):
        span = list(encoded.regions()[number])
        expected = oracle.margin(
            hf,
            encoded.corrupt.ids,
            encoded,
            residual={layer: oracle.write(span, seen["residual"][layer][span])},
        )
        assert regions.data["logit_diff_by_example"][0].sel(layer=layer, region=number) == pytest.approx(
            expected, abs=1e-4
        )
    for layer, head in heads.top(3) + [(random.randrange(30), random.randrange(9)) for _ in range(3)]:
        expected = oracle.margin(
            hf, encoded.corrupt.ids, encoded, z={layer: oracle.write((-1, head), seen["z"][layer][-1, head])}
        )
        assert heads.data["logit_diff"].sel(layer=layer, head=head) == pytest.approx(expected, abs=1e-4)


def test_batched_answers_equal_transformers(trained, hf):
    examples, tokenizer = cm.generate(4, (3, 5), (3, 4)), AutoTokenizer.from_pretrained(TRAINED)
    for example, said in zip(examples, cm.measure_accuracy(trained, examples).data["response"].values, strict=True):
        inputs = tokenizer(example.prompt, return_tensors="pt")
        new = hf.generate(**inputs, max_new_tokens=8, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        assert said and tokenizer.decode(new, skip_special_tokens=True).strip().partition("\n")[0].startswith(said)


@pytest.mark.parametrize("name", SERVED)
@pytest.mark.slow
def test_nine_tables_in_ten_give_an_aligned_pair(name):
    try:
        encoder = Encoder(AutoTokenizer.from_pretrained(name))
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the tokenizer of {name} is not to be had")
    examples = cm.generate(50, (4, 6), (4, 6))
    for change in ("row", "column"):
        for protocol in PROTOCOLS:
            pairs = make_pairs(encoder, examples, change, protocol)
            assert len(pairs) >= 45 and len(pairs) + len(pairs.excluded) == 50
            moved = [p.id for p in pairs if p.origin.clean.cell != examples[int(p.id.split("-")[1])].cell]
            assert moved == pairs.retargeted
