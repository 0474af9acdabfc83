from itertools import permutations

import oracle
import pytest
from support.lookups import EXAMPLES

import cellmech as cm
from cellmech.analyses.lookups.index_patching import exchange
from cellmech.references.models import COUNTING, NAMING


def last_line_break(model, ids):
    return max(at for at, token in enumerate(ids) if "\n" in model.tokenizer.decode([token]))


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
    breaks = {"line_break_heads": [(1, 1)]} if axis == "row" else {}
    result = cm.patch_index_heads(llama, [example], axis, cell_heads=[(1, 2)], delimiter_heads=[(0, 3)], **breaks)
    z, before = oracle.run(hf, pair.clean.ids)[1]["z"], oracle.margin(hf, pair.corrupt.ids, pair)
    cells = pair.clean.positions(("cell", 0, 1)), pair.corrupt.positions(("cell", *other))
    delimiters = [[at[0] - 1, at[-1] + 1] for at in cells]
    sites = {"cell": cells, "delimiter": delimiters, "delimiter heads at cell": cells}
    heads = {"cell": (1, 2), "delimiter": (0, 3), "delimiter heads at cell": (0, 3), "line break": (1, 1)}
    if axis == "row":
        before_cells = pair.clean.ids[: cells[0][0]], pair.corrupt.ids[: cells[1][0]]
        sites["line break"] = [[last_line_break(llama, ids)] for ids in before_cells]
    assert list(result.data["token"].values) == list(sites)
    for site, (old, new) in sites.items():
        assert result.provenance["head_sets"][site][0] == [list(heads[site])]
        for number, [(layer, head)] in enumerate(result.provenance["head_sets"][site]):
            after = oracle.margin(hf, pair.corrupt.ids, pair, z={layer: oracle.write((new, head), z[layer][old, head])})
            change = result.data["change"].sel(token=site).isel(head_set=number)
            assert change == pytest.approx(after - before, abs=1e-5)
            assert number or abs(after - before) > 3e-5, site
    assert len(result.figure().data[0].x) == len(sites)


def test_a_line_break_has_no_column(llama):
    heads = {"cell_heads": [(0, 0)], "delimiter_heads": [(0, 0)], "line_break_heads": [(0, 0)]}
    with pytest.raises(cm.CellmechError, match="only for rows"):
        cm.patch_index_heads(llama, EXAMPLES, "column", **heads)
    with pytest.raises(cm.CellmechError, match="no column"):
        cm.rank_index_heads(llama, EXAMPLES, "column", at="line break")


@pytest.mark.parametrize(("name", "wiring", "lost"), [("counting", COUNTING, 1), ("naming", NAMING, 0)])
def test_a_used_count_takes_the_whole_margin_in_every_table_and_a_decoy_none(wired, name, wiring, lost):
    heads = {"cell_heads": [wiring.heads["column indexer"]], "delimiter_heads": [wiring.heads["column counter"]]}
    result = cm.patch_index_heads(wired(name), cm.generate(8, 3, 4), "column", controls=1, **heads)
    loss = result.data["loss_by_example"].sel(head_set="chosen")
    # The answer and the foil end with the same index, and what parts them is how their words overlap.
    assert loss.sel(token=["cell", "delimiter"]).values == pytest.approx(lost, abs=0.4)
    # The counter is idle at cells, so CL's own site misses it.
    assert loss.sel(token="delimiter heads at cell").values == pytest.approx(0, abs=0.01)
