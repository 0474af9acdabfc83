import numpy as np
import pytest
import tiny
from support.greedy import generated

import cellmech as cm
from cellmech.tables.layouts import LAYOUTS

pytestmark = pytest.mark.filterwarnings("ignore:The sheet is asked about")
SMALL = cm.Table(["name", "city", "note"], [["Ada", "Oslo", ""], ["Bo", "Oslo", "two\nlines"], ["", "Rome", "x"]])


def generated_table(rows, columns):
    return cm.generate(1, rows, columns, values="mixed")[0].table


@pytest.mark.parametrize("chat", [False, True])
def test_answers_are_those_of_transformers_on_the_users_own_prompt(llama, reference_of, chat):
    table, tokenizer = cm.Table(["name", "city"], [["Ada", "Oslo"], ["Bo", "Rome"]]), tiny.tokenizer()
    found = cm.audit(llama, table, format="csv", layouts=[], template="{table}{column} of {row}:", chat=chat)
    for name, city in table.rows:
        text = f"name,city\nAda,Oslo\nBo,Rome\ncity of {name}:"
        if chat:
            text = f"<|turn|>user\n{text}<|end|>\n<|turn|>assistant\n"
        written = generated(
            reference_of("llama"), tokenizer, tokenizer.encode(text), len(tokenizer.encode(f" {city}")) + 16
        )
        expected = tokenizer.decode(written, skip_special_tokens=True).strip().partition("\n")[0].strip()
        assert found.result.data["response"].sel(layout="csv", row=name, column="city") == expected != ""


def test_repeated_and_empty_cells_are_asked_in_every_layout_and_the_result_saves(saying, tmp_path):
    found = cm.audit(saying(" Oslo"), SMALL)
    outcome = found.result.data["outcome"]
    assert outcome.dims == ("layout", "row", "column") and list(outcome["layout"]) == list(LAYOUTS)
    assert outcome.sel(layout="markdown").values.tolist() == [["exact", "wrong column"]] * 2
    assert outcome.sel(layout="csv", row="Bo", column="note") == "several lines"
    assert found.accuracy == 0.5 and found.result.data["accuracy"].sel(layout="csv") == pytest.approx(2 / 3)
    assert "2 of 4 cells exactly right (50%), and misread 2" in repr(found)
    assert "from chance, though on 2 rows a real one is easily missed." in repr(found)
    assert "Left out: 1 row, because its key is empty." in repr(found)
    found.result.save(tmp_path / "audit.nc")
    loaded = cm.load_result(tmp_path / "audit.nc")
    assert cm.Audit(loaded).to_html() == found.to_html() and loaded.figure().data[0].y[0] == 0.5


def test_a_layout_that_does_not_fit_is_listed_and_a_sheet_that_never_fits_is_refused(model_of):
    model = model_of("llama", max_position_embeddings=160)
    found = cm.audit(model, SMALL, format="html", layouts=["csv"])
    assert (found.result.data["outcome"].sel(layout="html") == "too long").all() and np.isnan(found.accuracy)
    assert found.result.data["accuracy"].sel(layout="csv") == 0 and "As html the sheet is too long" in found.to_html()
    with pytest.raises(cm.CellmechError, match=r"too long in every layout: as csv it takes .* room for 160"):
        cm.audit(model, generated_table(20, 6), layouts=["csv"])


def test_a_format_of_the_users_own_is_audited_and_a_sample_is_said_to_be_one(saying):
    def write(table, out):
        for row in range(len(table.rows)):
            for column in range(len(table.header)):
                out.header(column)
                out.text("=")
                out.cell(row, column)
                out.text(";")

    found = cm.audit(saying(" Oslo"), SMALL, format=cm.Format("pairs", write), layouts=[], cells=2, seed=3)
    assert "name=Ada;city=Oslo;" in found.result.provenance["prompt"]
    assert "sampled: 2 of its 4 cells were asked for, in 2 rows, with seed 3" in found.to_html()


def test_a_model_that_counts_delimiters_is_told_to_use_a_grid(wired):
    found = cm.audit(wired("counting"), generated_table(12, 3), format="cell-lines", layouts=["html", "csv"])
    assert found.result.data["accuracy"].sel(layout="csv") == 1 and found.accuracy <= 0.5
    assert found.advice.startswith("Write the sheet as CSV (csv): 100% right against")
    assert "on 6 rows that took no part in choosing" in found.advice


def test_a_comma_in_a_cell_makes_that_model_read_later_columns_as_their_neighbours(wired):
    table = generated_table(12, 5)
    clean = cm.audit(wired("counting"), table, format="csv", layouts=["markdown"])
    assert clean.accuracy == 1 and clean.patterns == [] and clean.advice.startswith("Keep the csv layout")
    faulty = table.with_cells({(row, 2): f"{table.rows[row][2]}," for row in range(12)})
    found = cm.audit(wired("counting"), faulty, format="csv", layouts=[])
    assert f"Column {table.header[4]!r} is read as its neighbour {table.header[3]!r}: 12 of its 12" in found.patterns[0]


def test_an_answer_that_stands_in_the_row_and_in_the_column_is_blamed_on_neither(saying):
    rows = [["Ada", "Rome", "Oslo"], ["Bo", "Riga", "Bern"], ["Cy", "Oslo", "Oslo"], ["Di", "Kyiv", "Graz"]]
    data = cm.audit(saying(" Oslo"), cm.Table(["name", "from", "to"], rows), layouts=[]).result.data.isel(layout=0)
    doubtful, last = data.sel(row="Ada", column="from"), data.sel(row="Di", column="to")
    assert (doubtful["outcome"], doubtful["source_row"], doubtful["source_column"]) == ("wrong row or column", 0, 2)
    assert (last["outcome"], last["source_row"], last["source_column"]) == ("wrong row", 2, 2)
