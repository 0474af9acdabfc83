"""Pages and JSON: raised text, cells that span rows, declared encodings, and the shapes that pandas writes."""

import json

import pandas as pd
import pytest

from cellmech.errors import InputError
from cellmech.tables.readers import read_table
from cellmech.tables.table import Table


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("10<sup>6</sup>", "10^6"),
        ("42<sup><a href='#n'>1</a></sup>", "42^1"),
        ("<b>3 × 10</b><sup>&minus;4</sup> m", "3 × 10^−4 m"),
        ("2<sup>k</sup>", "2^k"),
        ("2<sup>n+1</sup>", "2^(n+1)"),
        ("2<sup>2<sup>3</sup></sup>", "2^(2^3)"),
        ("42<sup>1,2</sup>", "42^(1,2)"),
        ("<sup>1</sup>42", "^1 42"),
        ("10<span style='vertical-align: super'>6</span>", "10^6"),
        ("<math><msup><mn>10</mn><mn>6</mn></msup></math>", "10^6"),
        ("<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "1/2"),
        ("101<sub>2</sub>", "101_2"),
        ("3<sup>1</sup>/<sub>2</sub>", "3 1/2"),
        ("<del>10</del><ins>12</ins>", "~~10~~12"),
        ("<span style='visibility:hidden'>00</span>5", "5"),
        ("1<section>2</section><span style='display:block'>3</span>4", "1\n2\n3\n4"),
        ("1<sup>st</sup>", "1st"),
        ("C<sub>6</sub>H<sub>12</sub>", "C6H12"),
        ("42<sup>[1]</sup>", "42[1]"),
        ("42<sup>*</sup>", "42*"),
        ("$19<sup>.99</sup>", "$19^(.99)"),
        ("42<sup>,1</sup>", "42^(,1)"),
        ("log<sub>2</sub>8", "log2 8"),
        ("1<b>2</b>3", "123"),
        ("10<sup>-</sup><sup>3</sup>", "10^-3"),
        ("10<span style='position:relative; top:-.5em'>6</span>", "10^6"),
        ("10<span style='vertical-align:top; font-size:70%'>6</span>", "10^6"),
        ("10<span style='vertical-align:-3px'>2</span>", "10_2"),
        ("<span style='position:relative; top:-1px'>10</span>", "10"),
        ("<span style='font-size:0'>00</span>5", "5"),
        ("1<span class=frac><span class=num>1</span>/<span class=den>2</span></span>", "1 1/2"),
        ("<math><mn>3</mn><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "3 1/2"),
        ("<math><msqrt><mn>2</mn></msqrt></math>", "√(2)"),
    ],
)
def test_styled_text_makes_no_other_number(read, markup, text):
    assert read("t.html", f"<table><tr><th>key<th>value<tr><td>x<td>{markup}</table>").rows == (("x", text),)


@pytest.mark.parametrize(
    ("sheet", "text"),
    [
        (".c3{vertical-align:super}", "10^6"),
        ("/* } */ p, table td > SPAN.c3 { position: relative; top: -0.5em !important }", "10^6"),
        ("@import 'a'; @layer base { #n { vertical-align: sub } }", "10_6"),
        ("span { display: none }", "10"),
        ("span[id=n]:first-child { vertical-align: super } p:unknown { display: none }", "10^6"),
        ("span { display: block }", "10\n6"),
        (".loss::before { content: '\\2212' }", "−106"),
        (".loss:before { content: '(' } .loss:after { content: ')' }", "(106)"),
        (".c3 { vertical-align: super } span { vertical-align: baseline }", "10^6"),
        (".c3 { vertical-align: super } .c4 { vertical-align: baseline }", "106"),
        ("th .c3, tr > .c3, .c3:hover, .c3.other { display: none }", "106"),
        ("@media (max-width: 40em) { .c3 { display: none } }", "106"),
        (".c3 { display: none } @media (min-width: 40em) { .c3 { display: inline } }", "106"),
        (".loss { display: none } td::before { content: attr(data-label) }", "106"),
    ],
)
def test_a_page_s_own_style_sheet_is_followed_inside_cells(read, sheet, text):
    cell = "<td class=loss>10<span id=n class='c3 c4'>6</span>"
    assert read("t.html", f"<style>{sheet}</style><table><tr><th>key<th>value<tr><td>x{cell}").rows == (("x", text),)


def test_a_style_that_is_nested_past_the_limit_is_refused(read):
    with pytest.raises(InputError, match="levels of nesting"):
        read("t.html", f"<style>b {{ top: {'(' * 3000} }}</style><table><tr><th>key<th>value<tr><td>x<td>1</table>")


@pytest.mark.parametrize(
    ("rows", "header", "first"),
    [
        ("<th rowspan=2>Cap<th>Basic<th>Plus<tr><td>10<td>20", "Cap,Basic,Plus", "Cap,10,20"),
        ("<th rowspan=2>Cap<th>Basic<th>Plus<tr><td>no<td>yes", "Cap,Basic,Plus", "Cap,no,yes"),
        ("<td rowspan=2>Cap<td>Basic<td>Plus<tr><td>$10<td>$20", "Cap,Basic,Plus", "Cap,$10,$20"),
        ("<td rowspan=2>Cap<td>Basic<td>Plus<tr><td>1 kg<td>2 kg", "Cap,Basic,Plus", "Cap,1 kg,2 kg"),
        ("<th rowspan=2>Cap<th colspan=2>Plan<tr><td>10<td>20", "Cap,Plan,Plan", "Cap,10,20"),
        ("<th>Cap<th>Basic<th rowspan=2>Plus<tr><th>Eyes<td>10", "Cap,Basic,Plus", "Eyes,10,Plus"),
        (
            "<th rowspan=3>Cap<th colspan=2>Plan<tr><th>A<th>B<tr><td>10<td>20",
            "Cap,Plan / A,Plan / B",
            "Cap,10,20",
        ),
    ],
)
def test_a_header_s_cell_may_reach_into_the_body(read, rows, header, first):
    table = read("t.html", f"<table><tr>{rows}<tr><td>Teeth<td>3<td>4</table>")
    assert (table.header, table.rows) == (tuple(header.split(",")), (tuple(first.split(",")), ("Teeth", "3", "4")))


@pytest.mark.parametrize(
    ("rows", "header"),
    [
        ("<th rowspan=2>Cap<th colspan=2>Round<tr><td>1<td>2", "Cap,Round / 1,Round / 2"),
        ("<th rowspan=2>Cap<th>Basic<th>Plus<tr><th>10<th>20", "Cap,Basic / 10,Plus / 20"),
        ("<td rowspan=2>Cap<td>Basic<td>Plus<tr><td>kg<td>2024", "Cap,Basic / kg,Plus / 2024"),
    ],
)
def test_or_stand_beside_a_second_level(read, rows, header):
    table = read("t.html", f"<table><tr>{rows}<tr><td>Teeth<td>3<td>4</table>")
    assert (table.header, table.rows) == (tuple(header.split(",")), (("Teeth", "3", "4"),))


@pytest.mark.parametrize(
    ("declaration", "encoding", "text"),
    [
        ('<meta charset="windows-1252">', "cp1252", "Köln"),
        ("<meta http-equiv=Content-Type content='text/html; charset=Shift_JIS'>", "shift_jis", "東京"),
        ('<?xml version="1.0" encoding="KOI8-R"?>', "koi8-r", "Омск"),
        ("<meta charset=iso-8859-1>", "cp1252", "–5 €"),  # As browsers take that name.
        ('<meta charset="windows-1252">', "utf-8", "Köln"),
        ('<meta charset="windows-1252">', "utf-16", "Köln"),
    ],
)
def test_a_page_declares_its_encoding(read, declaration, encoding, text):
    page = f"{declaration}<table><tr><th>key<th>value<tr><td>x<td>{text}</table>"
    assert read("t.html", page.encode(encoding)).rows == (("x", text),)


def test_or_is_refused_until_it_is_named(read):
    page = "<table><tr><th>key<th>value<tr><td>x<td>Köln</table>".encode("cp1252")
    with pytest.raises(InputError, match="--encoding"):
        read("t.html", page)
    assert read("t.html", b"<meta charset=koi8-r>" + page, encoding="cp1252").rows == (("x", "Köln"),)


FRAME = pd.DataFrame({"name": ["Al", "Bo"], "city": ["Rome", None], "n": [1, 2]})
ROWS = [["Al", "Rome", "1"], ["Bo", "", "2"]]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_every_orientation_of_pandas_gives_the_same_table(read, orient):
    assert read("t.json", FRAME.to_json(orient=orient)) == Table(["name", "city", "n"], ROWS)
    assert read("t.json", FRAME[::-1].to_json(orient=orient)) == Table(["name", "city", "n"], ROWS[::-1])


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
@pytest.mark.parametrize("labels", [["a", "b"], [2023, 2024], [17, 4]])
def test_labels_that_are_not_row_numbers_become_the_key(read, orient, labels):
    rows = [[str(label), *row] for label, row in zip(labels, ROWS, strict=True)]
    assert read("t.json", FRAME.set_axis(labels).to_json(orient=orient)) == Table(["", "name", "city", "n"], rows)


def test_lists_by_column_and_levels(read):
    assert read("t.json", '{"name": ["Al", "Bo"], "n": [1.50, null]}').rows == (("Al", "1.50"), ("Bo", ""))
    levels = pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")])
    frame = pd.DataFrame([[1, 2], [3, 4]], index=levels, columns=levels)
    assert read("t.json", frame.to_json(orient="split")) == read_table(frame)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"Al": {"a": 1, "b": 2}, "Bo": {"a": 3, "b": 4}}, 'rows or the columns.*orient="split"'),
        ([["Al", 1], ["Bo", 2]], "may not be the header.*--header-row 1"),
        ({"a": [1, 2], "b": [1]}, "shape of a table"),
        ({"columns": ["a"], "index": [0], "data": [[1], [2]]}, "does not name the 2 rows"),
        ({"columns": ["a"], "data": [[1, 2]]}, "Row 1 has 2 cells"),
        ({str(n): {f"k{n}": 1} for n in range(1000)}, "limit of 500,000 cells"),
    ],
)
def test_json_that_is_unclear_is_refused(read, data, message):
    with pytest.raises(InputError, match=message):
        read("t.json", json.dumps(data))
