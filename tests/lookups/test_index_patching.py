from itertools import permutations

import oracle
import pytest
from support.lookups import EXAMPLES

import cellmech as cm
from cellmech.analyses.lookups.index_patching import exchange


@pytest.mark.parametrize("axis", ["row", "column"])
def test_index_heads_are_patched_from_the_old_place_to_the_new(llama, reference_of, axis):
    hf, other = reference_of("llama"), (1, 1) if axis == "row" else (0, 2)
    # The random weights must happen to prefer the right answer.
    for color, foil in permutations(("red", "blue", "green", "pink"), 2):
        table = cm.Table(["name", "color", "city"], [["Ann", color, "Oslo"], ["Bo", foil, "Rome"]])
        example = type(EXAMPLES[0])("x", table, (0,), (1,))
        moved = exchange(example, other)
        pair = cm.Pair(example.prompt, moved.prompt, f" {color}", " " + moved.table.rows[0][1])
        pair = pair.encode(oracle.encoder(llama))
        if oracle.margin(hf, pair.corrupt.ids, pair) > 0.3:
            break
    assert moved.table.rows[0] == (("Bo", foil, "Rome") if axis == "row" else ("Ann", "Oslo", color))
    assert (moved.answers, str(moved.question)) == ((color,), str(example.question))
    data = cm.patch_index_heads(llama, [example], axis, cell_heads=[(1, 2)], delimiter_heads=[(0, 3)]).data
    z, before = oracle.run(hf, pair.clean.ids)[1]["z"], oracle.margin(hf, pair.corrupt.ids, pair)
    source, destination = pair.clean.positions(("cell", 0, 1)), pair.corrupt.positions(("cell", *other))
    around = [[at[0] - 1, at[-1] + 1] for at in (source, destination)]
    for token, (layer, head), (old, new) in (
        ("cell", (1, 2), (source, destination)),
        ("delimiter", (0, 3), around),
    ):
        after = oracle.margin(hf, pair.corrupt.ids, pair, z={layer: oracle.write((new, head), z[layer][old, head])})
        assert data["change"].sel(token=token, head_set="chosen") == pytest.approx(after - before, abs=1e-5)
        assert abs(after - before) > 3e-5
