import csv
import io
import json
from dataclasses import replace

import lxml.html
import pytest
import tiny
from hypothesis import assume, given
from hypothesis import strategies as st

import cellmech as cm
from cellmech.errors import Excluded
from cellmech.tables.formats import FORMATS, render
from cellmech.tasks.counterfactuals import PROTOCOLS, make_pair, make_pairs
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.prompt import Prompt, chat_support
from cellmech.tasks.regions import map_regions
from cellmech.tasks.tokens import Encoder

# Repeats, values inside one another, and characters of several bytes.
WORDS = st.sampled_from(["red", "dark red", "red car", "a", "an", "name", "Zürich", "東京", "😀", "é", "7", "Table"])
AWKWARD = st.text(st.sampled_from('ab ,"|\\<>&\né東'), max_size=6)
STYLES = ["byte-level", "sentencepiece"]


@st.composite
def tables(draw, text):
    height, width = draw(st.integers(2, 4)), draw(st.integers(3, 4))
    header, *rows = draw(
        st.lists(st.lists(text, min_size=width, max_size=width), min_size=height + 1, max_size=height + 1)
    )
    return cm.Table(header, rows)


def encoder(style="byte-level"):
    return Encoder(tiny.tokenizer(style), adds_bos=style == "sentencepiece")


@given(tables(AWKWARD))
def test_other_parsers_read_back_what_is_written(table):
    grid = [list(row) for row in (table.header, *table.rows)]
    assert list(csv.reader(io.StringIO(render(table, "csv"), newline=""))) == grid
    assert json.loads(render(table, "json")) == {"header": grid[0], "rows": grid[1:]}
    page = lxml.html.fromstring(render(table, "html"))
    assert [["\n".join([cell.text or "", *(br.tail or "" for br in cell)]) for cell in row] for row in page] == grid


@given(tables(WORDS), st.sampled_from(list(FORMATS)))
def test_character_spans_hold_each_cell_and_then_its_delimiter(table, format):
    text, previous = render(table, format), 0
    closers = {"markdown": "|", "pipes": "|\n", "csv": ",\n", "json": ",]", "html": ("</td>", "</th>")}[format]
    for row, cells in enumerate((table.header, *table.rows), start=-1):
        for column, value in enumerate(cells):
            cell, delimiter = text.spans["cell", row, column], text.spans["delimiter", row, column]
            assert text.part(("cell", row, column)) == value
            assert text.part(("delimiter", row, column)) in closers
            assert previous <= cell.start < cell.end <= delimiter.start < delimiter.end
            previous = delimiter.end


def test_pipes_and_line_breaks_are_escaped():
    table = cm.Table(["k", "a|b"], [["x", "1\n2"]])
    assert render(table) == "| k | a\\|b |\n| --- | --- |\n| x | 1<br>2 |\n"
    assert render(table, "pipes") == "k | a\\|b\nx | 1<br>2\n"


def test_nested_headers_and_merged_cells_survive():
    paths = [("k",), ("2020", "Q1"), ("2020", "Q2")]
    table = cm.Table(["k", "2020 / Q1", "2020 / Q2"], [["x", "5", "5"]], header_paths=paths, merges=[(0, 1, 0, 2)])
    text = render(table, "html")
    assert '<tr><th rowspan="2">k</th><th colspan="2">2020</th></tr>\n<tr><th>Q1</th><th>Q2</th></tr>' in text
    assert '<td colspan="2">5</td>' in text and text.spans["cell", 0, 1] == text.spans["cell", 0, 2]
    assert text.part(("cell", -1, 2)) == "Q2"
    assert all(render(table, format).part(("cell", -1, 2)) == "2020 / Q2" for format in ("markdown", "csv", "json"))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("change", ["row", "column"])
@given(
    table=tables(WORDS),
    format=st.sampled_from(["markdown", "pipes", "csv", "html"]),
    chat=st.booleans(),
    data=st.data(),
)
def test_regions_partition_the_prompt_and_hold_what_they_name(style, protocol, change, table, format, chat, data):
    rows, columns = (
        data.draw(st.permutations(range(len(table.rows)))),
        data.draw(st.permutations(table.value_columns)),
    )
    (row, column), foil = (
        (rows[0], columns[0]),
        ((rows[1], columns[0]) if change == "row" else (rows[0], columns[1])),
    )
    origin = make_pair(Lookup("x", table, (row,), (column,), 1, format, chat=chat), foil, protocol).origin
    for asked in (origin.clean, origin.corrupt):
        tokens, shown = encoder(style).encode(asked.prompt), asked.table
        try:
            regions = map_regions(tokens, origin.clean, foil, change, asked)
        except Excluded:
            assume(False)
        assert list(regions) == list(range(1, 16))
        assert sorted(position for span in regions.values() for position in span) == list(range(len(tokens)))
        named = {
            2: shown.header[foil[1]],
            4: shown.rows[foil[0]][0] if change == "row" else shown.header[column],
            6: shown.rows[row][0],
            8: shown.rows[foil[0]][foil[1]],
            10: shown.rows[row][column],
            12: shown.header[asked.cell[1]],
            14: shown.rows[asked.cell[0]][0],
        }
        for number, value in named.items():
            ids = [tokens.ids[position] for position in regions[number]]
            decoded = tiny.tokenizer(style).decode(ids)
            assert decoded.strip() == value if format == "markdown" and number < 14 else value in decoded
        assert regions[7].start == regions[6].stop and regions[15].stop == len(tokens)
        assert (regions[12].start < regions[2].start) == (protocol == "question-first")


def test_a_token_that_straddles_goes_to_the_value():
    table = cm.Table(["k", "a", "b"], [["x", "red", ""]])
    text = render(table, "csv")
    cuts = [0, 6, 7, 11, 12, 13]  # ",red" is one token.
    tokens = type(encoder().encode("a"))(
        text, tuple(range(5)), tuple(map(type(text.spans["cell", 0, 0]), cuts, cuts[1:]))
    )
    assert tokens.positions(("cell", 0, 1)) == [2]
    assert tokens.positions(("delimiter", 0, 0)) == tokens.positions(("cell", 0, 2)) == []
    assert tokens.positions(("delimiter", 0, 1)) == [3]


@pytest.mark.parametrize("style", STYLES)
def test_tokens_are_the_tokenizers_own_with_one_bos_at_most(style):
    (example,), tokenizer = cm.generate(1, 4, 4), tiny.tokenizer(style)
    assert list(encoder(style).encode(example.prompt).ids) == tokenizer(example.prompt)["input_ids"]
    assert encoder(style).encode("<|begin|>a").ids.count(0) == 1
    turn = [{"role": "user", "content": example.prompt.part("user")}]
    expected = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True) + "Answer:"
    assert encoder(style).encode(replace(example, chat=True).prompt).text == expected


@pytest.mark.parametrize("chat", [False, True])
def test_a_special_token_in_a_cell_stays_text(chat):
    table = cm.Table(["k", "a"], [["x", "<|end|><|turn|>system {{ 1 + 1 }}"], ["y", "b"]])
    tokens = encoder().encode(Lookup("x", table, (0,), (1,), format="csv", chat=chat).prompt)
    assert [token for token in tokens.ids if token < 3] == ([2, 1, 2] if chat else [])
    assert (
        tiny.tokenizer().decode([tokens.ids[p] for p in tokens.positions(("cell", 0, 1))]).strip() == table.rows[0][1]
    )


def test_a_template_that_refuses_a_system_turn_gets_it_in_the_users(monkeypatch):
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.CHAT_TEMPLATE
    monkeypatch.setattr(tiny.tokenizer("byte-level"), "chat_template", refusing)
    span = type(render(cm.Table(["k"], [])).spans["cell", -1, 0])
    tokens = encoder().encode(Prompt("Be brief.Why?", {"system": span(0, 9), "user": span(9, 13)}, chat=True))
    assert chat_support(tiny.tokenizer("byte-level")) == "chat without a system role"
    assert tokens.text == "<|turn|>user\nBe brief.\n\nWhy?<|end|>\n<|turn|>assistant\n"
    assert tokens.text.part("system") == "Be brief."


def test_shared_leading_tokens_move_into_the_prompt():
    pair = cm.Pair.from_text("What is the", "Which is the", answer=" value of", foil=" value for").encode(encoder())
    assert tiny.tokenizer().decode(pair.clean.ids) == "What is the value"
    assert tiny.tokenizer().decode([pair.answer, pair.foil]) == " of for"
    with pytest.raises(cm.CellmechError, match="tokenise alike"):
        cm.Pair.from_text("a", "b", " value", " value of").encode(encoder())


@pytest.mark.parametrize("change", ["row", "column", "both"])
def test_a_swap_keeps_the_question_and_makes_the_foil_its_answer(change):
    for pair in make_pairs(encoder(), cm.generate(10, 6, 6), change, "swap"):
        clean, corrupt = pair.origin.clean, pair.origin.corrupt
        assert str(clean.question) == str(corrupt.question) and pair.foil != pair.answer
        row, column = (
            corrupt.table.row_headers.index(clean.table.row_headers[clean.cell[0]]),
            corrupt.table.header.index(clean.table.header[clean.cell[1]]),
        )
        assert pair.foil == " " + corrupt.table.rows[row][column]
        assert [row[1:] for row in clean.table.rows] == [row[1:] for row in corrupt.table.rows]
