from dataclasses import replace
from itertools import product

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from support.explaining import AWKWARD, HEADER, MARKUP, ROWS, TABLE

import cellmech as cm
from cellmech.analyses.own_table.answer import judge
from cellmech.references.models import COUNTING
from cellmech.tables.formats import FORMATS
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.own_prompt import cell_lookup


def encode(model, table, cell, continuation="", format="markdown"):
    prompt = Lookup("", table, cell[:1], cell[1:], format=format).prompt
    return oracle.encoder(model).encode(prompt, continuation)


def log_probability(hf, ids, start):
    chances = oracle.run(hf, ids)[0].logits[0].log_softmax(-1)
    return sum(float(chances[at - 1, ids[at]]) for at in range(start, len(ids)))


def fork(first, second):
    return next(at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)


@pytest.mark.parametrize("architecture", ["llama", "granitemoe"])
def test_answer_attention_binding_and_lens_equal_plain_transformers(architecture, model_of, reference_of):
    model, hf = model_of(architecture), reference_of(architecture)
    result = cm.explain(model, TABLE, row=" bo li ", column="COLOR").result
    data, notes, tokens = result.data, result.provenance, encode(model, TABLE, (1, 2))
    assert data["response"].item() == oracle.greedy(hf, model.tokenizer, tokens.ids, notes["answer_limit"])
    assert notes["lens_after"] == ""
    output, seen = oracle.run(hf, tokens.ids, output_attentions=True)
    pattern = torch.cat(output.attentions).mean(1)

    for row, column in product(range(-1, 4), range(3)):
        expected = pattern[:, -1, tokens.positions(("cell", row, column))].sum(-1)
        np.testing.assert_allclose(data["attention"].sel(row=row, column=column), expected, atol=1e-5)
    for axis, asked, headers in (
        ("row", 1, [(row, 1) for row in range(4)]),
        ("column", 2, [(-1, 0), (-1, 2)]),
    ):
        name = pattern[:, tokens.positions((axis, asked))].mean(1)
        expected = torch.stack([name[:, tokens.positions(("cell", *at))].mean(1) for at in headers], 1)
        np.testing.assert_allclose(data[f"{axis}_binding"], expected, atol=1e-5)

    said = output.logits[0, -1].argmax()
    early = hf.lm_head(hf.model.norm(torch.stack([seen["residual"][layer][-1] for layer in (1, 2)])))
    lens = torch.cat([early / getattr(hf.config, "logits_scaling", 1), output.logits[0, -1:]])
    np.testing.assert_allclose(data["lens_probability"].sel(candidate="said"), lens.softmax(-1)[:, said], 1e-3)
    assert notes["appears"] == min(at for at in range(3) if (lens[at:].argmax(-1) == said).all())


@pytest.mark.parametrize("cell", [(0, 0), (1, 2)], ids=["a prefix of other cells", "a repeated value"])
def test_the_rival_and_every_push_equal_plain_transformers(llama, reference_of, cell):
    hf, right = reference_of("llama"), ROWS[cell[0]][cell[1]]
    result = cm.explain(llama, TABLE, row=ROWS[cell[0]][1], column=HEADER[cell[1]]).result
    start = len(encode(llama, TABLE, cell))
    texts = {row[column] for row in ROWS for column in (0, 2)}
    ids = {text: encode(llama, TABLE, cell, f" {text}\n\nTable:").ids for text in texts}
    scores = {
        text: log_probability(hf, ids[text][: fork(ids[text], ids[right]) + 1], start) for text in texts - {right}
    }
    contrast = result.provenance["contrast"]
    rival = ROWS[contrast["rival"][0]][contrast["rival"][1]]
    assert scores[rival] == max(scores.values())

    at = fork(ids[right], ids[rival])
    rows = [[{right: rival, rival: right}.get(text, text) for text in row] for row in ROWS]
    clean = ids[right][:at]
    corrupt = encode(llama, replace(TABLE, rows=rows), cell).ids + clean[start:]

    def lead(tokens, **edits):
        logits = oracle.run(hf, tokens, **edits)[0].logits[0, -1]
        return float(logits[ids[right][at]] - logits[ids[rival][at]])

    donor, before = oracle.run(hf, corrupt)[1]["z"], lead(clean)
    expected = [
        [before - lead(clean, z={layer: oracle.write((-1, head), z[-1, head])}) for head in range(4)]
        for layer, z in donor.items()
    ]
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(result.data["push"], expected, atol=2e-4)
    assert [contrast["lead"], contrast["exchanged_lead"]] == pytest.approx([before, lead(corrupt)], abs=2e-4)


def test_half_precision_follows_float32(folder_of, model_of):
    asked = {"row": "Cy", "column": "code", "compare_formats": True}
    exact = cm.explain(model_of("llama", style="sentencepiece"), TABLE, **asked).result
    half = cm.load_model(folder_of("llama", style="sentencepiece"), dtype="bfloat16")
    rounded = cm.explain(half, TABLE, **asked).result
    assert rounded.provenance["contrast"]["rival"] == exact.provenance["contrast"]["rival"]
    np.testing.assert_allclose(rounded.data["push"], exact.data["push"], atol=0.1)


def test_formats_are_compared_by_the_probability_of_the_cell(llama, reference_of):
    found = cm.explain(llama, TABLE, row="Cy", column="code", compare_formats=True)
    expected = {
        format: log_probability(
            reference_of("llama"),
            encode(llama, TABLE, (2, 0), " 134", format).ids,
            len(encode(llama, TABLE, (2, 0), "", format)),
        )
        for format in FORMATS
    }
    measured = np.log(found.result.data["format_probability"]).to_series().to_dict()
    assert measured == pytest.approx(expected, abs=1e-3)
    assert f"likeliest in {max(expected, key=expected.get)}" in found.diagnosis


@pytest.mark.parametrize(
    ("right", "response", "outcome"),
    [
        ("New York", " New York.\nmore", "exact"),
        ("New York", " new  york\n", "right but for case"),
        ("New York", " New\n", "start of the cell"),
        ("New York", " It is New York.\n", "cell and more"),
        ("New York", " oslo\n", "wrong row"),
        ("New York", " 9\n", "wrong column"),
        ("New York", " Bo\n", "row header"),
        ("New York", "", "no answer"),
        ("5", " 4.5\n", "not in table"),
        ("5", " -5\n", "not in table"),
        ("5", " −5\n", "not in table"),
        ("1200", " 120\n", "not in table"),
        ("7 000", " 7\n", "not in table"),
        ("184.8", " 184\n", "not in table"),
        ("70-71-72=213", " 213\n", "part of the cell"),
        ("70-71-72=213", " 13\n", "not in table"),
        ("T7", " 7\n", "part of the cell"),
        ("net -5", " 5\n", "not in table"),
        ("12 kg", " 12\n", "start of the cell"),
        ("", "\n\nOslo\n", "wrong row"),
        ("", "\n\nNote: the cell is empty.\n", "exact"),
        ("$1,717.68", " 1717.68\n", "right in another form"),
        ("12.50", " 12.5\n", "right in another form"),
        ("-$5.10", " 5.1\n", "not in table"),
        ("New York", " 8.0\n", "wrong row and column"),
        ("OSLO", " Oslo\n", "wrong row"),
        ("a|b", " a\\|b\n", "exact"),
        ("a|b", " a|b\n", "exact"),
        ("two\nlines", " two<br>lines\n", "exact"),
        ("two\nlines", " two\n", "start of the cell"),
        ("", "\n\nTable:\n", "exact"),
        ("", " n/a\n", "right in another form"),
        ("", " 0\n", "not in table"),
        ("New York", " N/A\n", "not in table"),
        ("", " Oslo\n", "wrong row"),
    ],
)
def test_kinds_of_answer(right, response, outcome):
    table = cm.Table(("name", "city", "age"), (("Ann", right, "9"), ("Bo", "Oslo", "8")))
    assert judge(Lookup("", table, (0,), (1,)), response).outcome == outcome


@pytest.mark.parametrize("prompt", [{"template": "{table}Give the {column} of {row}."}, {"chat": True}])
def test_an_answer_that_begins_on_a_new_line_is_not_taken_for_an_empty_cell(prompt):
    table = cm.Table(("name", "city"), (("Ann", ""), ("Bo", "Oslo")))
    lookup = cell_lookup(table, (0, 1), "markdown", **prompt)
    outcomes = [judge(lookup, text).outcome for text in ("\n\nIt is Oslo.\n", "\n", "\n\nQuestion: Who?\n")]
    assert outcomes == ["not in table", "exact", "exact"]


def test_a_right_answer_is_patched_against_another_value(saying):
    found = cm.explain(saying(" blue"), TABLE, row="Di", column="color")
    assert found.diagnosis.startswith("Right: the model answered 'blue'.")
    assert "would also match 1 other cell." in found.diagnosis
    assert "against the strongest rival" in found.diagnosis and "leads by" in found.diagnosis
    assert found.result.provenance["appears"] == 0


def test_a_wrong_answer_is_patched_against_the_cell_that_the_model_chose(saying):
    result = cm.explain(saying(" blue"), TABLE, row="Cy", column="color").result
    push = result.data["push"] * 0
    push[2, 1], push[1, 3], push[0, 0] = -1.5, 0.75, -0.01
    # Layer 0 favours the right row, and must not count.
    binding = result.data["row_binding"].copy(data=[[0, 0, 99, 0], [1, 6, 2, 1], [1, 6, 2, 1]])
    even = result.data["column_binding"] * 0 + 1
    data = result.data.assign(push=push, row_binding=binding, column_binding=even)
    text = cm.Explanation(replace(result, data=data)).diagnosis
    assert text.startswith("Wrong row, right column: the model answered 'blue', which is in row 'Bo Li'")
    assert "the cell that the model chose, 'blue'" in text and "trails by" in text
    assert "towards the wrong answer: L2H1 (-1.50). Pushing towards the asked cell: L1H3 (+0.75)." in text
    assert "most to a wrong one, 'Bo Li' (60%); 'Cy' (20%) ranks 2." in text
    assert "about equally to the right one, 'color' (50%)" in text


def test_an_answer_that_never_ends_is_called_cut_off(llama):
    assert cm.explain(llama, TABLE, row="Cy", column="color").diagnosis.startswith("Cut off")


@pytest.mark.parametrize(
    ("row", "column", "options"),
    [
        (MARKUP, MARKUP, {"chat": True}),
        (MARKUP, "note", {"format": "csv"}),
        ("Bo", MARKUP, {"format": "html"}),
        ("Bo", "note", {"format": "json"}),
    ],
    ids=["special token", "line break", "empty", "repeated"],
)
def test_awkward_cells_are_explained_and_saved(saying, tmp_path, row, column, options):
    found = cm.explain(saying(" blue"), AWKWARD, row=row, column=column, **options)
    assert found.result.provenance["skipped"] == {}
    assert "<|end|>" not in found.result.provenance["contrast"]["tokens"]
    found.result.save(tmp_path / "one.nc")
    loaded = cm.load_result(tmp_path / "one.nc")
    assert cm.Explanation(loaded).diagnosis == found.diagnosis
    assert list(loaded.figures()) == ["lens", "row", "column", "heads"]


def test_a_table_with_no_rival_says_what_was_not_measured(saying):
    frame = pd.DataFrame({"name": ["Ann"], "color": ["blue"]})
    found = cm.explain(saying(" blue"), frame, row="Ann", column="color")
    assert set(found.result.provenance["skipped"]) == {"row", "column", "heads"}
    assert "no other cell holds a different value" in found.to_html()


def test_free_text_shows_only_what_needs_no_cell(saying):
    found = cm.explain(saying(" blue"), TABLE, question="Which color repeats?", compare_formats=True)
    assert found.diagnosis.startswith("Not judged") and "csv gives 'blue'" in found.diagnosis
    assert found.result.settings["chat"] and list(found.result.figures()) == ["lens"]
    assert "Which color repeats?" in found._repr_html_()


def test_a_table_past_the_context_is_refused_and_never_truncated(llama):
    table = cm.Table(("name", "text"), [(f"r{n}", "zq " * 20) for n in range(100)])
    with pytest.raises(cm.CellmechError, match="the model's context is 2,048"):
        cm.explain(llama, table, row="r1", column="text")


def test_a_table_beyond_a_reference_models_range_is_refused_in_a_sentence(wired):
    with pytest.raises(cm.CellmechError, match=r"^The question cannot be explained: beyond the model's range"):
        cm.explain(wired("counting"), cm.Table(("name", "city"), [("Zzyzx", "Qqq")]), row="Zzyzx", column="city")


def test_a_blank_answer_is_not_mistaken_for_the_text_after_it():
    from cellmech.analyses.own_table.answer import judge

    assert judge(cm.generate(1, 3, 3)[0], "\n\nTable:\n").outcome == "no answer"


def test_the_answer_appears_in_the_block_that_moves_it(wired):
    table = cm.Table(("name", "color", "city"), [("Alice", "red", "Paris"), ("Bob", "blue", "London")])
    result = cm.explain(wired("counting"), table, row="Bob", column="city").result
    assert result.provenance["appears"] == COUNTING["mover 1"].layer


@pytest.mark.parametrize("layout", ["cell-lines", "repeated-header"])
def test_a_layout_of_the_audit_and_the_users_own_prompt_are_explained(saying, layout):
    template = "For {row}:\n{table}{column} of {row}:"
    found = cm.explain(saying(" green"), TABLE, row="Cy", column="color", format=layout, template=template)
    assert found.result.provenance["prompt"].startswith("For Cy:\n") and f"{layout} table" in found.to_html()
    assert found.result.provenance["outcome"] == "exact" and found.result.provenance["question"]
    with pytest.raises(cm.CellmechError, match="A template asks for one cell"):
        cm.explain(saying(" green"), TABLE, question="Who?", template=template)
