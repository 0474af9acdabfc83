import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellmech.cli import options
from cellmech.errors import InputError
from cellmech.tables.formats import render
from cellmech.tables.layouts import LAYOUTS, find_layout
from cellmech.tables.table import Table

TABLE = Table(["city", "name", "note"], [["Oslo", "Ada", "a|b"], ["Rome", "Bo", ""]], key=1)


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("records", "name: Ada | city: Oslo | note: a\\|b\nname: Bo | city: Rome | note: \n"),
        (
            "cell-lines",
            "city for name Ada: Oslo\nnote for name Ada: a\\|b\ncity for name Bo: Rome\nnote for name Bo: \n",
        ),
    ],
)
def test_a_layout_names_each_value_where_it_stands(layout, text):
    assert render(TABLE, find_layout(layout)) == text


def test_a_repeated_header_is_a_markdown_table_for_every_five_rows():
    rows = [[str(number), "x\ny"] for number in range(11)]
    parts = [render(Table(["n", "v"], rows[start : start + 5])) for start in (0, 5, 10)]
    assert render(Table(["n", "v"], rows), find_layout("repeated-header")) == "\n".join(parts)


@given(st.lists(st.text(max_size=4), min_size=2, max_size=2, unique=True), st.lists(st.text(), min_size=4, max_size=4))
def test_json_records_read_back_as_json(header, cells):
    lines = render(Table(header, [cells[:2], cells[2:]]), find_layout("json-records")).split("\n")[:-1]
    assert [list(json.loads(line).items()) for line in lines] == [
        list(zip(header, row, strict=True)) for row in (cells[:2], cells[2:])
    ]


def test_the_help_and_the_refusal_list_every_layout():
    assert options.LAYOUTS.replace(" or ", ", ").split(", ") == list(LAYOUTS)
    with pytest.raises(InputError, match=r"cannot be 'yaml'.*cell-lines"):
        find_layout("yaml")
