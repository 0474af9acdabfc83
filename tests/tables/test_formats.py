import csv
import io
import json

import lxml.html
from hypothesis import given
from hypothesis import strategies as st
from support.spans import WORDS, tables

import cellmech as cm
from cellmech.tables.formats import FORMATS, render

AWKWARD = st.text(st.sampled_from('ab ,"|\\<>&\né東'), max_size=6)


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
