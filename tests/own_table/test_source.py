"""What each cell adds to an answer, against plain transformers; and the diagnosis, on models with a planted fault."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import oracle
import pytest
import torch
from support import rewiring
from support.explaining import TABLE

import cellmech as cm
from cellmech.references.compiler import SURE
from cellmech.references.models import COUNTING
from cellmech.references.wiring import ONE, Match, WiredHead
from cellmech.tasks.lookup import Lookup

WORDS = cm.Table(
    ("name", "color", "city", "fruit"),
    [("Alice", "red", "Paris", "apple"), ("Bob", "blue", "London", "pear"), ("Carol", "green", "Rome", "plum")],
)


def freeze(norm, inputs):
    """Makes a norm linear, with the divisor that it has for `inputs`."""
    centres = "LayerNorm" in type(norm).__name__

    def size(x):
        return (x - x.mean(-1, keepdim=True) if centres else x).norm(dim=-1, keepdim=True)

    return lambda part: (norm(1e3 * part / size(part)) - norm(0 * part)) * size(part) / size(inputs)


@torch.no_grad()
def plain_contributions(hf, ids, token, groups):
    """What each group of positions adds to a token's logit after `ids`, sent through the model's own modules."""
    seen, blocks = {}, oracle.blocks(hf)
    watched = [hf.model.norm, *(block.self_attn.v_proj for block in blocks)]
    handles = [one.register_forward_hook(lambda one, x, y: seen.update({one: (x[0][0], y[0])})) for one in watched]
    output, run = oracle.run(hf, ids, output_attentions=True)
    for handle in handles:
        handle.remove()
    added = []
    for positions in groups:
        written = 0
        for layer, block in enumerate(blocks):
            value = seen[block.self_attn.v_proj][1].unflatten(-1, (hf.config.num_key_value_heads, -1))
            value = value.repeat_interleave(hf.config.num_attention_heads // value.shape[1], 1)
            z = (output.attentions[layer][0, :, -1, positions].T[..., None] * value[positions]).sum(0)
            part = z.flatten() @ block.self_attn.o_proj.weight.T
            if hf.config.model_type == "gemma2":
                part = freeze(block.post_attention_layernorm, block.self_attn.o_proj(run["z"][layer][-1].flatten()))(
                    part
                )
            written += part.nan_to_num() * getattr(hf.config, "residual_multiplier", 1)
        logits = hf.lm_head(freeze(hf.model.norm, seen[hf.model.norm][0][-1])(written))
        logits = logits * getattr(hf.config, "logit_scale", 1) / getattr(hf.config, "logits_scaling", 1)
        added.append(float(logits[token] - logits.mean()))
    return added


@pytest.mark.parametrize(
    "family", ["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in ("granitemoe", "gemma2", "cohere"))]
)
def test_contributions_equal_plain_transformers(family, model_of, reference_of):
    model, hf = model_of(family), reference_of(family)
    data = cm.explain(model, TABLE, row="Cy", column="color").result.data
    tokens = oracle.encoder(model).encode(Lookup("", TABLE, (2,), (2,)).prompt)
    cells = product(range(-1, 4), range(3))
    groups = [tokens.positions(("cell", *cell)) + tokens.positions(("delimiter", *cell)) for cell in cells]
    ids, expected = list(tokens.ids), []
    while len(expected) < min(2, data.sizes["token"]):
        token = int(oracle.run(hf, ids)[0].logits[0, -1].argmax())
        if model.tokenizer.decode([token], skip_special_tokens=True).strip():
            expected.append(plain_contributions(hf, ids, token, groups))
        ids.append(token)
    measured = data["token_contribution"].to_numpy()[:2].reshape(len(expected), -1)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(measured, expected, atol=2e-3 * np.abs(expected).max())


def test_a_beginning_that_other_cells_share_is_not_counted(saying):
    table = cm.Table(("name", "total"), [("Ann", "$1,45"), ("Bo", "$1,27"), ("Cy", "$3")])
    found = cm.explain(saying(" $1,27"), table, row="Bo", column="total")
    data = found.result.data
    assert "".join(data["token_text"].values).strip() == "$1,27" and data["token_text"][-1] == "27"
    np.testing.assert_allclose(data["contribution"], data["token_contribution"][-1])
    assert "only its ending, &#39;27&#39;, is" in found.to_html()


@pytest.fixture(scope="module")
def slipping(tmp_path_factory):
    """The counting model with a fault: its movers aim one row, or one column, past the right one."""

    @cache
    def model(axis):
        slip = Match(ONE, {axis: 2}, 4 * SURE if axis == "row" else SURE)
        movers = [part for part in COUNTING.parts if isinstance(part, WiredHead) and "mover" in part.name]
        parts = [replace(part, scores=(*part.scores, slip)) if part in movers else part for part in COUNTING.parts]
        return rewiring.load(replace(COUNTING, parts=tuple(parts)), tmp_path_factory.mktemp("slipping"))

    return model


def lead(model, table, row, column):
    found = cm.explain(model, table, row=row, column=column)
    return found.result.provenance["source"], found.diagnosis.splitlines()[0]


def test_a_planted_slip_of_one_row_is_named(slipping):
    source, said = lead(slipping("row"), WORDS, "Alice", "city")
    assert source == [1, 2] and said.startswith("Wrong row, right column: the model answered 'London'")
    assert said.endswith("The model took its answer from 1 row below the asked cell.")


def test_a_right_answer_from_a_wrong_cell_is_called_lucky_and_one_from_the_right_cell_is_not(slipping, wired):
    twins = WORDS.with_cells({(1, 2): "Paris"})
    source, said = lead(slipping("row"), twins, "Alice", "city")
    assert source == [1, 2] and said.startswith("Right")
    assert said.endswith("from 'Paris' (row 'Bob', column 'city'), so it may be right by luck.")
    source, said = lead(wired("counting"), twins, "Alice", "city")
    assert source == [0, 2] and said.endswith("took its answer from the asked cell.")


@pytest.mark.slow
def test_a_planted_slip_of_one_column_is_named_though_the_text_suggests_a_wrong_row(slipping):
    source, said = lead(slipping("column"), WORDS.with_cells({(2, 1): "Paris"}), "Alice", "color")
    assert source == [0, 2] and said.startswith("Wrong column, right row") and "1 column after the asked cell" in said


@pytest.mark.slow
@pytest.mark.parametrize("name", ["counting", "naming", "meaning", "closing"])
def test_a_sound_model_is_found_to_read_the_asked_cell_and_no_other(wired, name):
    for example in cm.generate(2, (3, 5), (3, 5), seed=4):
        (row, column), table = example.cell, example.table
        result = cm.explain(wired(name), table, row=table.row_headers[row], column=table.header[column]).result
        added = result.data["contribution"]
        assert result.provenance["source"] == [row, column] and added.max() > 0.95 * abs(added).sum()


def test_a_right_answer_that_no_cell_supplied_has_no_source(saying):
    source, said = lead(saying(" green"), TABLE, "Cy", "color")
    assert source is None and said.startswith("Right") and "No single cell stands out" in said


def test_a_right_answer_is_not_told_that_it_attends_to_a_wrong_row(wired):
    result = cm.explain(wired("counting"), WORDS, row="Carol", column="city").result
    first_row = result.data["row_binding"] * 0 + [8, 1, 1]
    text = cm.Explanation(replace(result, data=result.data.assign(row_binding=first_row))).diagnosis
    assert "wrong" not in text.lower() and "Alice" not in text.splitlines()[2] and "'Carol' (10%) ranks" in text
