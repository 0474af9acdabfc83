"""The text formats, and the options that all formats share."""

import csv
import io
import json
import subprocess
import sys
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmech.errors import InputError
from cellmech.tables.readers import read_table
from cellmech.tables.table import Merge, Table

ROOT = Path(__file__).parents[2]
HEADER = ("name", "code", "day")
ROWS = (("Zoë", "007", "03/04"), ("NA", "1e3", "=1+1"))
CSV = "name,code,day\nZoë,007,03/04\nNA,1e3,=1+1\n"
MARKDOWN = "| name | code | day |\n|---|--:|---|\n| Zoë | 007 | 03/04 |\n| NA | 1e3 | =1+1 |\n"
RECORDS = [json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS]
HTML = "<table><tr><th>name<th>code<th>day<tr><td>Zo&euml;<td>007<td>03/04<tr><td>NA<td>1e3<td>=1+1</table>"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def write_and_read(name, content, **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(folder / name, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("t.csv", CSV.replace(",", delimiter)) for delimiter in (",", ";", "\t", "|", "#", ", ")),
        ("t.tsv", CSV.replace(",", "\t")),
        ("T.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("t.csv", CSV.replace("\n", "\r")),
        ("t.csv", "\n" + CSV.replace("\n", "\n\n")),
        ("t.csv", CSV.replace("\n", ",,\n") + ",,,,\n"),
        ("t.csv", "sep=;\n" + CSV.replace(",", ";")),
        ("t.csv", f"```csv\n{CSV}```\n"),
        ("t.md", f"Prose.\n\n```\n{MARKDOWN}```\n\n{MARKDOWN}\nMore prose."),
        ("t.md", MARKDOWN.replace("\n| NA", "\n\n| NA")),
        ("t.md", "".join(f"> {line.strip('|')}\n" for line in MARKDOWN.splitlines())),
        ("t.html", HTML),
        ("t.htm", HTML.replace("<th>", "<td>")),
        ("t.html", HTML.replace("<td>", "<th>")),
        ("t.json", f"[{','.join(RECORDS)}]"),
        ("t.json", json.dumps([HEADER, *ROWS])),
        ("t.jsonl", "\r\n\r\n".join(RECORDS)),
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, name, text):
    assert read(name, text) == Table(HEADER, ROWS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "Staff\n" + CSV),
        ("t.csv", "Staff,,\n,,\n" + CSV),
        ("t.md", "## Staff\n\n" + MARKDOWN),
        ("t.html", HTML.replace("<table>", "<table><caption>Staff</caption>")),
        ("t.html", HTML.replace("<table>", "<table><tr><th colspan=99>Staff")),
    ],
)
def test_a_title_is_kept_apart(read, name, text):
    assert read(name, text) == Table(HEADER, ROWS, title="Staff")


def test_options(read):
    assert read("t.csv", CSV.encode("cp1252"), encoding="cp1252").rows == ROWS
    assert read("t.csv", CSV.encode("utf-16"), encoding="utf-16").rows == ROWS
    assert read("t.csv", CSV.replace(",", ":"), delimiter=":").rows == ROWS
    assert read("t.csv", CSV.replace(",", "\t"), delimiter="tab").rows == ROWS
    assert read("t.csv", "By,me\n\n" + CSV, header_row=3) == Table(HEADER, ROWS, title="By me")
    assert read("t.csv", "By,me\n" + CSV, header_row=np.int64(2)).rows == ROWS
    assert read("t.csv", CSV, key=" CODE").row_headers == ("007", "1e3")
    assert read("t.html", HTML.replace("007", "8") + HTML, sheet="2").rows == ROWS
    assert read("t.md", f"# A\n{MARKDOWN.replace('007', '8')}\n# B\n{MARKDOWN}", sheet="b").rows == ROWS


@pytest.mark.parametrize(
    ("name", "text", "grid"),
    [
        ("t.csv", 'a,b\r\n"x\r\ny","5"""\r\n', [["a", "b"], ["x\ny", '5"']]),
        ("t.csv", '"a","b"\n"\\"x\\"","\\\\"\n"y","z"\n', [["a", "b"], ['"x"', "\\"], ["y", "z"]]),
        ("t.csv", "a,b\n'x',C:\\new\n'y',z\n", [["a", "b"], ["'x'", "C:\\new"], ["'y'", "z"]]),
        ("t.csv", "a;b\nx;1,5\ny;2,5\n", [["a", "b"], ["x", "1,5"], ["y", "2,5"]]),
        ("t.csv", ",b\nx,1\ny,2\n", [["", "b"], ["x", "1"], ["y", "2"]]),
        ("t.csv", "a,a\nx,1\nx,2\n", [["a", "a"], ["x", "1"], ["x", "2"]]),
        ("t.tsv", 'a\tb\nx;y;z\t"1,200"\n', [["a", "b"], ["x;y;z", "1,200"]]),
        ("t.md", "a | b\n--|--\n*x*\\|y | 1<br>2\\\\\n", [["a", "b"], ["*x*|y", "1\n2\\"]]),
        (
            "t.json",
            '[{"a": 1.50, "b": [1e3, "x"]}, {"b": null}]',
            [["a", "b"], ["1.50", '[1e3, "x"]'], ["", ""]],
        ),
        ("t.jsonl", '{"a": "x\u2028y", "b": true}', [["a", "b"], ["x\u2028y", "true"]]),
        (
            "t.html",
            "<table><tr><th>a<th>b<tr><td>x\n <b>y</b><br>z<td><i style='display: none'>0</i>&lt;1&gt;",
            [["a", "b"], ["x y\nz", "<1>"]],
        ),
    ],
)
def test_awkward_cells(read, name, text, grid):
    assert read(name, text) == Table(grid[0], grid[1:])


def test_html_spans_become_header_paths_and_merges(read):
    table = read(
        "t.html",
        """<table><thead><tr><th rowspan=2>team<th colspan=2>score<tr><th>home<th>away</thead>
        <tfoot><tr><td>all<td colspan=2>9</tfoot>
        <tbody><tr><td rowspan=99>red<td>1<td>2<tr><td>3<td>4</tbody></table>""",
    )
    assert table.header_paths == (("team",), ("score", "home"), ("score", "away"))
    assert table.rows == (("red", "1", "2"), ("red", "3", "4"), ("all", "9", "9"))
    assert table.merges == (Merge(0, 0, 1, 0), Merge(2, 1, 2, 2))


REFUSALS = [
    ("t.csv", CSV.encode("cp1252"), {}, "not UTF-8.*--encoding"),
    ("t.csv", CSV.encode("utf-16-le"), {}, "--encoding"),
    ("t.csv", CSV, {"encoding": "nope"}, "no text encoding"),
    ("t.csv", "", {}, "empty"),
    ("t.csv", "a,b\n", {}, "no rows"),
    ("t.csv", "a b\nx y\n", {}, "--delimiter"),
    ("t.csv", "a;b, cm\nx;1,5\ny;2,5\n", {}, "could separate.*--delimiter"),
    ("t.csv", CSV, {"delimiter": "ab"}, "one character"),
    ("t.csv", "By,me\n" + CSV, {}, "--header-row"),
    ("t.csv", CSV + "x,1,200,y\n", {"header_row": 1}, "Row 4 has 4 cells"),
    ("t.csv", CSV + 'x,"y,z\n' + CSV, {}, "line 4 has a quote"),
    ("t.csv", CSV, {"header_row": 9}, "past the end"),
    ("t.csv", CSV, {"header_row": 0}, "counting from 1"),
    ("t.csv", CSV, {"sheet": "a"}, "--sheet does not apply"),
    ("t.csv", CSV, {"key": "cod"}, "Did you mean 'code'"),
    ("t.tsv", "a\tb\nx\\ny\tz\n", {}, "escape or text"),
    ("t.tsv", 'a\tb\n"x"\tz\n', {}, "enclose a cell or be text"),
    ("t.md", MARKDOWN + "| a | b | c | d |\n", {}, "Line 5 has 4 cells"),
    ("t.md", "Prose.", {}, "no pipe table"),
    ("t.html", HTML + HTML, {}, "2 HTML tables.*--sheet"),
    ("t.json", '[{"a": 1, "a": 2}]', {}, "key 'a' twice"),
    ("t.json", '[{"a": "\\ud800"}]', {}, "surrogate"),
    ("t.json", '{"a": 1}', {}, "list of records"),
    ("t.jsonl", '{"a": 1}\n{"a"', {}, "Line 2"),
    ("t.pkl", "", {}, "extension"),
    ("t.xlsx", CSV, {}, "not an xlsx"),
    ("t.json", "[" * 100_000, {}, "limit of 100 levels"),
    ("t.json", json.dumps([{str(n): 1} for n in range(1000)]), {}, "limit of 500,000 cells"),
    ("t.html", "<div>" * 5000 + HTML, {}, "limit of 100 levels"),
    ("t.html", "<table><tr><td colspan=999999999>x", {}, "limit of 500,000 cells"),
    ("t.html", "<table><tr><td colspan=9999>" + "x" * 9999, {}, "limit of 32,000,000 characters"),
    ("t.csv", "a," * 999 + "a\n" + "x\n" * 999, {"delimiter": ","}, "limit of 500,000 cells"),
]


@pytest.mark.parametrize(("name", "content", "options", "message"), REFUSALS, ids=[r[3] for r in REFUSALS])
def test_a_refusal_is_one_line_that_names_the_cause(read, name, content, options, message):
    with pytest.raises(InputError, match=message) as caught:
        read(name, content, **options)
    assert "\n" not in str(caught.value)


def test_a_row_with_labels_is_taken_by_them():
    row = {"age": "3", "name": "Al"}
    assert Table(["name", "age"], [row, pd.Series(row), pd.Series(["Al", "3"])]).rows == (("Al", "3"),) * 3


def test_missing_and_oversized_files(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(33_000_000)
    with pytest.raises(InputError, match="limit of 32,000,000 bytes"):
        read_table(tmp_path / "t.csv")


def test_the_samples_read_and_a_csv_loads_no_other_format():
    assert read_table(ROOT / "data/samples/staff.csv").shape == (10, 6)
    assert read_table(ROOT / "data/samples/teas.md").title == "Teas in stock"
    script = (
        "import sys; from cellmech.tables.readers import read_table; read_table('data/samples/staff.csv');"
        "assert not {'pandas', 'openpyxl', 'lxml', 'markdown_it', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def as_csv(grid):
    out = io.StringIO()
    csv.writer(out).writerows(grid)
    return out.getvalue()


def as_markdown(grid):
    def cell(text):
        return text.replace("\\", "\\\\").replace("|", "\\|").replace("\n", "<br>")

    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in [grid[0], ["---"] * 3, *grid[1:]])


def as_html(grid):
    cells = ("".join("<td>" + escape(text).replace("\n", "<br>") for text in row) for row in grid)
    return "<table><tr>" + "<tr>".join(cells)


WORDS = st.text("aé0,;|#\"'\\<&*`", min_size=1, max_size=5)
CELLS = st.builds(str.join, st.sampled_from(" \n"), st.lists(WORDS, min_size=1, max_size=2))
QUICK = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@QUICK
@pytest.mark.parametrize(("name", "write"), [("t.md", as_markdown), ("t.html", as_html), ("t.json", json.dumps)])
@given(rows=st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=4))
def test_round_trip(read, name, write, rows):
    assert read(name, write([HEADER, *rows])) == Table(HEADER, rows)


@QUICK
@given(rows=st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=4))
def test_csv_round_trip(read, rows):
    assert read("t.csv", as_csv([HEADER, *rows]), delimiter=",") == Table(HEADER, rows)


@QUICK
@given(grid=st.lists(st.tuples(st.text(max_size=4), st.text(max_size=4)), min_size=2, max_size=4))
def test_header_and_rows_round_trip_exactly(read, grid):
    assert read("t.json", json.dumps({"header": grid[0], "rows": grid[1:]})) == Table(grid[0], grid[1:])
