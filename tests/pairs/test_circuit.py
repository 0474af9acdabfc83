import numpy as np
import pytest
import tiny
import torch
import xarray as xr
from support.head_sets import EVERY, Loop, usable

import cellmech as cm
from cellmech.analyses.pairs.circuit_sizes import influence
from cellmech.figures.registry import view


def test_a_circuit_is_reported_on_other_pairs_as_the_loop_measures_it(llama, reference_of, tmp_path):
    pairs = usable(llama, 6)
    cm.find_circuit(llama, pairs, 0.5, min_gap=0, families={"first": EVERY[:4]}).save(tmp_path / "circuit.nc")
    found = cm.load_result(tmp_path / "circuit.nc")
    heads, data = found.top(), found.data
    assert len(found.tables) == 3 and not found.tables & set(found.provenance["chosen_on"])
    assert heads and found.top(100) == heads and set(heads) == set(map(tuple, found.provenance["circuit"]))
    loops = [Loop(llama, reference_of("llama"), pair) for pair in pairs if pair.table_id in found.tables]

    def kept(heads):
        return np.average([loop.faithfulness(heads) for loop in loops], weights=[o.clean - o.corrupt for o in loops])

    assert float(data["faithfulness"]) == pytest.approx(kept(heads), abs=2e-3)
    assert data["curve"].sel(size=[0, len(heads), 12]).values == pytest.approx([kept([]), kept(heads), 1], abs=2e-3)
    for head in heads:
        without = [other for other in heads if other != head]
        assert float(data["necessity"][head]) == pytest.approx(kept(heads) - kept(without), abs=2e-3)
        assert found.families_of(head) == (["first"] if head.layer == 0 else [])


# Each is one token.
WORDS = (" floor", " shift")


@pytest.fixture(scope="module")
def planted(tmp_path_factory, folder_of):
    """The word is in dimension 1 of its token. Head (0, 1) averages it into dimension 2, and (1, 2) averages
    that into 3, which the logits read. (2, 0) works against them. The decoys (0, 3) and (1, 0) pass the word on
    as strongly, to where nothing reads it. Dimension 0 is large and constant, so the norms are nearly linear.
    """
    hf = tiny.build("llama", num_key_value_heads=4)
    red, blue = (tiny.tokenizer()(word)["input_ids"] for word in WORDS)
    with torch.no_grad():
        for weight in hf.parameters():
            weight.fill_(weight.ndim == 1)
        hf.model.embed_tokens.weight[:, 0] = 8
        for ids, sign in ((red, 1), (blue, -1)):
            hf.model.embed_tokens.weight[ids[-1], 1] = sign
            hf.lm_head.weight[ids[0], 3] = 30 * sign
        for layer, head, reads, writes, gain in [
            (0, 1, 1, 2, 1),
            (1, 2, 2, 3, 1),
            (2, 0, 2, 3, -0.2),
            (0, 3, 1, 5, 2),
            (1, 0, 5, 6, 2),
        ]:
            attention = hf.model.layers[layer].self_attn
            attention.v_proj.weight[16 * head, reads], attention.o_proj.weight[writes, 16 * head] = 1, gain
    return cm.load_model(tiny.save(hf, tmp_path_factory.mktemp("planted")))


def word_pairs(count):
    return [cm.Pair.from_text(*(f"name{word}{' |' * n} is" for word in WORDS), *WORDS) for n in range(count)]


def test_a_planted_circuit_is_recovered_without_its_decoys(planted):
    found = cm.find_circuit(planted, word_pairs(8))
    assert sorted(found.top()) == [(0, 1), (1, 2)] and found.provenance["opposing"] == [[2, 0]]
    assert float(found.data["faithfulness"]) == pytest.approx(1 / 0.8, abs=0.05)
    assert abs(found.data["empty_faithfulness"]) < 0.01 and found.data["random_faithfulness"] < 0.01
    # The opposing head comes next by influence, ahead of those that do nothing.
    assert float(found.data["curve"].sel(size=4)) == pytest.approx(1, abs=0.01)
    assert cm.compare_rankings(found, found).data["overlap"] == 1
    with pytest.raises(cm.CellmechError, match="only 2 heads"):
        cm.compare_rankings(found, found, top=3)
    assert found.data["necessity"].min() > 1 and found.data["removal_cost"] > 0.99


def test_a_head_whose_effects_cancel_over_pairs_still_has_influence():
    shares = xr.DataArray([[0.6, 0.1], [-0.2, 0.1]], dims=["example", "patch"])
    assert influence(shares, xr.DataArray([1, 3], dims="example")).values == pytest.approx([0.3, 0.1])


def test_the_whole_model_is_not_called_a_circuit(planted, monkeypatch):
    found = cm.find_circuit(planted, word_pairs(4))
    assert view(found).finding(found).startswith("These 2 of 12 heads keep")
    monkeypatch.setattr(
        "cellmech.analyses.pairs.circuit_sizes.Chooser.first_enough", lambda chooser, order, sizes: sizes[-1]
    )
    monkeypatch.setattr("cellmech.figures.pairs.circuit._DRAWN", 5)
    whole = cm.find_circuit(planted, word_pairs(4))
    assert len(whole.top()) == 12 and view(whole).finding(whole).startswith("No circuit was found")
    bars = whole.figures()["necessity"]
    assert list(bars.data[0].y) == list(map(str, whole.top(5))) and "5 most necessary of 12" in bars.layout.title.text


def test_where_no_head_is_needed_the_circuit_is_empty(folder_of, tmp_path):
    hf = tiny.build("llama")
    with torch.no_grad():
        for block in hf.model.layers:
            block.self_attn.o_proj.weight *= 1e-4
    model = cm.load_model(tiny.save(hf, tmp_path))
    both = [[cm.Pair.from_text(*(f"{n}{w}" for w in WORDS), *WORDS[::way]) for n in range(4)] for way in (1, -1)]
    found = cm.find_circuit(model, both[0] + both[1], min_gap=0.01)
    assert found.top() == [] and found.data["empty_faithfulness"] > 0.99 and found.figure().data


def test_a_pair_and_its_mirror_are_one_unit_and_keep_may_be_1(planted):
    pairs = word_pairs(4)
    pairs += [cm.Pair.from_text(pair.corrupt, pair.clean, pair.foil, pair.answer) for pair in pairs]
    found = cm.find_circuit(planted, iter(pairs), keep=1)
    assert len(found.tables) == 2 and found.data.sizes["example"] == 4 and found.data["faithfulness"] >= 1


def test_bad_input(planted):
    pairs, ragged = word_pairs(5), cm.Pair.from_text("name floor is", "name | | shift is", *WORDS)
    gaps = cm.patch_heads(planted, pairs).data["weight"]
    for message, call in [
        ("Too few pairs", lambda: cm.find_circuit(planted, pairs[:3])),
        ("Too few pairs.*with a gap", lambda: cm.find_circuit(planted, pairs, min_gap=float(gaps.median()))),
        ("Pair 5 does not line up", lambda: cm.find_circuit(planted, [*pairs, ragged])),
        ("does not line up", lambda: cm.attribute_heads(planted, ragged)),
        ("steps must be", lambda: cm.attribute_heads(planted, pairs, steps=-1)),
        ("shortlist <= 12", lambda: cm.search_heads(planted, pairs, shortlist=13)),
        *(("keep is a share", lambda k=k: cm.find_circuit(planted, pairs, k)) for k in (-0.1, 0, 80, float("nan"))),
    ]:
        with pytest.raises(cm.CellmechError, match=message):
            call()
