"""The wiring, which tests and docs read as the truth, is what the weights do."""

from itertools import combinations

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import cellmech as cm
from cellmech.references import parts
from cellmech.references.compiler import HEAD_WIDTH, HEADS, LAYERS, Stream, compile_weights
from cellmech.references.models import COUNTING, NAMING, REFERENCES
from cellmech.references.vocabulary import build_tokenizer, name_code, values, word_code
from cellmech.references.wiring import Wiring
from cellmech.tables.marked import HEADER
from cellmech.tasks.tokens import Encoder

EXAMPLE = cm.generate(1, 4, 5, seed=3)[0].asking(2, 3)


@pytest.fixture(scope="module")
def plain_run(wired_folder):
    """The example's tokens, and what plain transformers makes of them, with some heads zeroed."""

    def run(name, without=()):
        tokens = Encoder(AutoTokenizer.from_pretrained(wired_folder(name)), adds_bos=True).encode(EXAMPLE.prompt)
        model = AutoModelForCausalLM.from_pretrained(wired_folder(name), attn_implementation="eager")
        model.requires_grad_(False)
        for layer, head in without:
            model.model.layers[layer].self_attn.o_proj.weight[:, head * HEAD_WIDTH : (head + 1) * HEAD_WIDTH] = 0
        return tokens, model(torch.tensor([tokens.ids]), output_attentions=True, output_hidden_states=True)

    return run


def test_counting_heads_attend_where_the_wiring_says(plain_run):
    tokens, output = plain_run("counting")

    def weight(name, query, key):
        layer, head = COUNTING.heads[name]
        position = -1 if query == "last" else tokens.positions(query)[0]
        return float(output.attentions[layer][0, head, position, tokens.positions(key)[0]])

    assert weight("column counter", ("delimiter", 2, 2), ("delimiter", 2, 0)) == pytest.approx(1 / 5, abs=1e-3)
    assert weight("column locator", "last", ("cell", 0, 3)) == pytest.approx(1 / 4, abs=0.1)
    for sharp in [
        ("column indexer", ("cell", 2, 3), ("delimiter", 2, 2)),
        ("row reader", ("row", 2), ("cell", 2, 0)),
        ("column reader 2", ("column", 3), ("cell", HEADER, 3)),
        ("column gatherer", "last", ("column", 3)),
        ("mover 3", "last", ("cell", 2, 3)),
    ]:
        assert weight(*sharp) > 0.999, sharp


@pytest.mark.parametrize("name", ["counting", "naming"])
def test_the_column_index_is_exactly_linear(plain_run, name):
    tokens, output = plain_run(name)
    column = output.hidden_states[3][0, :, Stream(REFERENCES[name]).places["column"].start]
    grid = [[column[tokens.positions(("cell", r, c))[0]] for c in range(5)] for r in range(HEADER, 4)]
    np.testing.assert_allclose(grid, np.tile(np.arange(1, 6), (5, 1)), atol=0.01)


def test_nothing_reads_the_decoy(plain_run):
    assert not [edge for edge in NAMING.edges() if edge.sender == "column indexer"]
    whole, cut = (plain_run("naming", heads)[1].logits[0, -1] for heads in ([], [NAMING.heads["column indexer"]]))
    torch.testing.assert_close(whole, cut, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", REFERENCES)
def test_the_heads_that_the_wiring_leaves_out_do_nothing(plain_run, name):
    idle = {(layer, head) for layer in range(LAYERS) for head in range(HEADS)} - {*REFERENCES[name].heads.values()}
    assert torch.equal(plain_run(name)[1].logits, plain_run(name, idle)[1].logits)


@pytest.mark.parametrize("name", REFERENCES)
def test_the_edges_between_heads_are_those_of_the_weights(name):
    wiring = REFERENCES[name]
    weights = compile_weights(wiring, build_tokenizer().get_vocab_size())

    def rows(head, port):
        layer, number = wiring.heads[head]
        weight = weights[f"model.layers.{layer}.self_attn.{port}_proj.weight"]
        return np.split(weight.T if port == "o" else weight, HEADS)[number]

    composed = {
        (sender, receiver, port)
        for sender, receiver in combinations(sorted(wiring.heads, key=wiring.heads.get), 2)
        for port in "qkv"
        if wiring[sender].layer < wiring[receiver].layer and (rows(receiver, port) @ rows(sender, "o").T).any()
    }
    assert composed == {edge[:3] for edge in wiring.edges() if {edge.sender, edge.receiver} <= set(wiring.heads)}


@pytest.mark.parametrize(("code", "count", "most"), [(name_code, 128, 4), (word_code, len(values()), 8)])
def test_codes_are_as_far_apart_as_the_gains_assume(code, count, most):
    codes = np.array([code(number) for number in range(count)])
    assert np.triu(codes @ codes.T, 1).max() == most


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (parts.readers("row", 1), "which nothing writes"),
        ([*COUNTING.parts, *parts.readers("row", 2)], "5 heads"),
    ],
)
def test_a_wiring_that_cannot_be_built_says_why(own, message):
    with pytest.raises(cm.CellmechError, match=message):
        compile_weights(Wiring(tuple(own)), build_tokenizer().get_vocab_size())
