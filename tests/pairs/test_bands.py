import oracle
import pytest

import cellmech as cm
from cellmech.analyses.pairs.bands import patch_bands


def test_a_band_is_patched_jointly_as_in_plain_transformers(wired, wired_folder):
    from transformers import AutoModelForCausalLM

    model, hf = wired("counting"), AutoModelForCausalLM.from_pretrained(wired_folder("counting"))
    pairs = cm.counterfactuals(model, cm.generate(2, 3, 4), "both", "question")
    bands = {"series": [(4, 0), (5, 0), (5, 1), (5, 2), (6, 0)], "two movers": [(6, 0), (6, 2)], "none": []}
    data = patch_bands(model, pairs, bands).data
    for pair in pairs:
        encoded = pair.encode(oracle.encoder(model))
        clean = oracle.run(hf, encoded.clean.ids)[1]["z"]
        for name, heads in bands.items():
            edits = {}
            for layer in {layer for layer, _ in heads}:
                own = [head for at, head in heads if at == layer]
                edits[layer] = oracle.write((-1, own), clean[layer][-1, own])
            expected = oracle.margin(hf, encoded.corrupt.ids, encoded, z=edits)
            assert data["logit_diff_by_example"].sel(example=pair.id, band=name) == pytest.approx(expected, abs=1e-2)
    assert data["effect"].sel(band=["two movers", "none"]).to_numpy() == pytest.approx([2 / 3, 0], abs=0.01)
