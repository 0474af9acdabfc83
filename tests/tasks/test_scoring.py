import pytest

import cellmech as cm
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.scoring import classify

TABLE = cm.Table(
    ["name", "color", "city"], [["Ann", "red", "Oslo"], ["Bo", "dark red", "Rome"], ["Cy", "blue", "Lima"]]
)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (" red\nQuestion: blue", "exact"),
        ("red.", "exact"),
        ("dark red", "wrong row"),
        ("Oslo", "wrong column"),
        ("Rome", "wrong row and column"),
        ("Ann", "row header"),
        ("color", "column header"),
        ("Red", "not in table"),
        ("red car", "not in table"),
        ("", "not in table"),
    ],
)
def test_the_seven_classes(response, expected):
    assert classify(Lookup("x", TABLE, (0,), (1,)), response) == expected


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("blue,red", "exact"),
        ("red, blue", "wrong row"),
        ("blue", "not in table"),
        ("blue, red, Rome", "not in table"),
        ("blue, Ann", "row header"),
    ],
)
def test_a_list_takes_the_class_of_its_first_wrong_item(response, expected):
    assert classify(Lookup("x", TABLE, (2, 0), (1,)), response) == expected
