import numpy as np
import oracle
import pytest
from support.patching import sides, usable

import cellmech as cm

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


@pytest.mark.parametrize(
    ("change", "protocol", "direction"),
    [("column", "swap", "denoise"), ("row", "question", "denoise"), ("row", "question-first", "noise")],
)
def test_every_region_equals_the_loop(architecture, model_of, reference_of, change, protocol, direction):
    model, hf = model_of(architecture), reference_of(architecture)
    (pair,) = usable(model, hf, change, protocol)
    data = cm.patch_regions(model, [pair], direction=direction, min_gap=0).data
    encoded = pair.encode(oracle.encoder(model))
    donor, patched = sides(encoded, direction)
    cache, regions, last = oracle.run(hf, donor)[1]["residual"], encoded.regions(), len(encoded) - 1
    spans = [*regions.values(), range(regions[15].start, last), range(last, last + 1)]
    expected = [
        [
            oracle.margin(hf, patched, encoded, residual={n: oracle.write(list(s), cache[n][list(s)])}) if s else np.nan
            for s in spans
        ]
        for n in range(3)
    ]
    np.testing.assert_allclose(np.c_[data["logit_diff"], data["end_logit_diff"]], expected, atol=1e-4)
    clean, corrupt = (oracle.margin(hf, side.ids, encoded) for side in (encoded.clean, encoded.corrupt))
    moved = np.array(expected)[:, :15] - corrupt if direction == "denoise" else clean - np.array(expected)[:, :15]
    np.testing.assert_allclose(data["effect"] * (clean - corrupt), moved, atol=1e-4)
    assert np.nanmax(np.abs(moved)) > 5e-3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_table_is_exactly_zero_under_cls_protocol(folder_of, dtype):
    model = cm.load_model(folder_of("llama"), dtype=dtype)
    pairs = cm.counterfactuals(model, cm.generate(8, 4, 4), "column", "question")
    effect = cm.patch_regions(model, pairs, min_gap=0).data["effect"]
    assert effect.dims == ("layer", "region") and effect["region"].values.tolist() == list(range(1, 16))
    assert (effect.sel(region=slice(1, 11)) == 0).all()
    assert effect.sel(layer=0, region=12) == pytest.approx(1, abs=1e-3 if dtype == "float32" else 0.2)


def text_pair(model, hf, clean, corrupt):
    pair = cm.Pair.from_text(clean, corrupt, " of", " for")
    encoded = pair.encode(oracle.encoder(model))
    gap = oracle.margin(hf, encoded.clean.ids, encoded) - oracle.margin(hf, encoded.corrupt.ids, encoded)
    return pair if gap > 0 else cm.Pair.from_text(clean, corrupt, " for", " of")


def test_any_two_prompts(llama, reference_of):
    pair = text_pair(llama, reference_of("llama"), "What is the value", "What is the table")
    result = cm.patch_regions(llama, pair, min_gap=0)
    assert result.data["region_name"].values.tolist()[-3:] == [" is", " the", " value"]
    np.testing.assert_allclose(result.data["effect"].values[:, -2:], [[0, 1]] * 3, atol=1e-4)
    assert result.figure().data
    uneven = text_pair(llama, reference_of("llama"), "What is the value", "the table")
    assert cm.patch_heads(llama, [uneven], min_gap=0).data["effect"].shape == (3, 4)
    with pytest.raises(cm.CellmechError, match="do not line up"):
        cm.patch_regions(llama, [uneven])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [3]}, "no layer 3"),
        ({"layers": [-1]}, "no layer -1"),
        ({"regions": [16]}, "region"),
        ({"direction": "up"}, "denoise"),
    ],
)
def test_bad_arguments_name_their_cause(llama, options, message):
    with pytest.raises(cm.CellmechError, match=message):
        cm.patch_regions(llama, cm.counterfactuals(llama, cm.generate(3, 4, 4)), **options)


def test_unlike_pairs_are_not_averaged(llama):
    rows, columns = (
        cm.counterfactuals(llama, cm.generate(3, 4, 4, seed=s), c) for s, c in enumerate(("row", "column"))
    )
    with pytest.raises(cm.CellmechError, match="patch each kind apart"):
        cm.patch_regions(llama, rows + columns)
