"""A format of the user's own, and tables as users build them."""

import html

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.own_task import COLUMNS, MARKDOWN, ONE_LINE, RECORDS, SHOWN, records, write_columns

import cellmech as cm
from cellmech.errors import InputError
from cellmech.tables.formats import render
from cellmech.tables.traits import has


@given(st.lists(st.lists(st.text(max_size=4), min_size=3, max_size=3), min_size=2, max_size=4))
def test_every_span_holds_its_cell_and_every_copy_its_header(grid):
    text = render(cm.Table(grid[0], grid[1:]), records(escape=html.escape))
    places = [label for label in text.spans if label[0] in ("cell", "copy")]
    assert len(places) == 2 * 3 * (len(grid) - 1)
    assert all(text.part(label) == html.escape(grid[label[1] + 1][label[2]]) for label in places)


def test_a_format_writes_what_it_says_and_ends_its_last_line():
    assert (
        render(SHOWN, ONE_LINE) == "ship: Aurora; port: Bergen; cargo: salt. ship: Petrel; port: Cadiz; cargo: wool. \n"
    )
    own, built_in = render(SHOWN, MARKDOWN), render(SHOWN)
    assert own == built_in and own.spans == {k: span for k, span in built_in.spans.items() if k[0] != "opening"}


def then(mistake):
    def write(table, out):
        write_columns(table, out)
        mistake(out)

    return write


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda table, out: "| a |", r"leaves 9 of a 2 x 3 table's.*out\.header\(0\)"),
        (lambda table, out: [out.header(c) for c in range(len(table.header))], r"never calls out\.cell\(0, 0\)"),
        (then(lambda out: out.cell(0, 1)), r"out\.cell\(0, 1\) twice"),
        (then(lambda out: out.cell(-1, 1)), "marks row -1"),
        (then(lambda out: out.header(3)), "marks column 3"),
        (then(lambda out: out.header("city")), "whole number"),
        (then(lambda out: out.text(3)), "not a string"),
        (then(lambda out: out.delimiter("")), "empty delimiter"),
        (lambda table, out: out.delimiter("|"), "closes no cell"),
        (lambda table: "", r"must take \(table, out\)"),
    ],
    ids=range(10),
)
def test_wrong_or_missing_spans_are_refused_by_the_formats_name(write, message):
    with pytest.raises(InputError, match=f"format 'mine'.*{message}"):
        cm.Format("mine", write)


def test_a_fault_that_the_samples_do_not_show_is_found_on_the_table_that_does():
    def write(table, out):
        write_columns(table if table.title == "" else cm.Table(table.header, table.rows[:1]), out)

    with pytest.raises(InputError, match=r"never calls out\.cell\(1, 0\)"):
        render(cm.Table(SHOWN.header, SHOWN.rows, "titled"), cm.Format("mine", write))


def test_a_format_needs_a_name_of_its_own():
    for arguments in (("csv", write_columns), (write_columns, "mine")):
        with pytest.raises(InputError, match="name"):
            cm.Format(*arguments)
    with pytest.raises(InputError, match=r"make a cm\.Format"):
        cm.generate(1, format=write_columns)


def test_a_format_is_known_by_what_it_writes():
    assert records().digest == RECORDS.digest
    assert len({one.digest for one in (RECORDS, records(between=", "), records(escape=html.escape))}) == 3


@pytest.mark.parametrize(
    ("format", "lacks"),
    [
        (MARKDOWN, set()),
        (RECORDS, {"one header", "header first", "adjacent cells"}),
        (ONE_LINE, {"one header", "header first", "adjacent cells", "lines"}),
        (COLUMNS, {"delimiters", "row order", "lines", "header first", "adjacent cells"}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_what_a_format_lacks_is_seen(format, lacks):
    every = "delimiters", "row order", "lines", "one header", "one key", "header first", "adjacent cells"
    assert {trait for trait in every if not has(format, trait)} == lacks


def test_a_transposed_table_has_its_keys_across():
    table = cm.Table(["a", "k", "b"], [["1", "x", "2"], ["3", "y", "4"]], "title", key=1)
    assert table.transposed() == cm.Table(["k", "x", "y"], [["a", "1", "3"], ["b", "2", "4"]], "title")
    assert SHOWN.transposed().transposed() == SHOWN


def test_rows_may_be_dictionaries_arrays_or_a_generator():
    expected = cm.Table(["k", "a"], [["x", "1"], ["y", "2"]])
    rows = [{"k": "x", "a": "1"}, {"a": "2", "k": "y"}]
    assert cm.Table(["k", "a"], rows) == cm.Table(rows[0], iter(rows)) == expected
    assert cm.Table(np.array(["k", "a"]), np.array(expected.rows), key=np.int64(0)).id == expected.id


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (["k", "a"], [{"k": "x", "b": "1"}], "Row 1 has the keys"),
        (["k", "a"], [{"k": "x", "a": "1", "b": "2"}], "Row 1 has the keys"),
        (["k", "k"], [{"k": "x"}], "Row 1 has the keys"),
        (["k", "a"], {"ka": ["x"], "ab": ["1"]}, "not dict"),
        (["k", "a"], ["xy"], "not str"),
        (["k", "a"], [{"x", "y"}], "not set"),
        (["k", "a"], pd.DataFrame({"ka": ["x"], "ab": ["1"]}), "cm.read_table"),
        ("k,a", [["x", "1"]], "the header has 3"),
    ],
)
def test_what_would_be_read_as_its_keys_or_letters_is_refused(header, rows, message):
    with pytest.raises(InputError, match=message):
        cm.Table(header, rows)
