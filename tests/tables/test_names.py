import pytest

from cellmech.errors import InputError
from cellmech.tables.names import find_column, find_row
from cellmech.tables.table import Table

STAFF = Table(
    ["name", "Home\ncity", "badge", "note", "note"],
    [["Zoë", "Oslo", "1", "", ""], ["Bruno", "Oslo", "2", "", ""], ["Bruno", "Rome", "3", "", ""]],
)


def test_case_spacing_and_accent_encoding_do_not_matter():
    assert find_row(STAFF, "  ZOE\u0308 ") == 0
    assert find_column(STAFF, "home city") == 1


def test_case_settles_names_that_differ_only_in_case():
    table = Table(["site", "mW", "MW"], [["a", "1", "2"]])
    assert (find_column(table, "mW"), find_column(table, "MW")) == (1, 2)
    with pytest.raises(InputError, match="Choose from 'mW', 'MW'"):
        find_column(table, "mw")


@pytest.mark.parametrize(
    ("find", "name", "message"),
    [
        (find_row, "Brunno", "Did you mean 'Bruno'"),
        (find_column, "bagde", "Did you mean 'badge'"),
        (find_column, "xyz", "Choose from 'name'"),
        (find_row, "rome", "pass --key 'Home"),
        (find_row, "bruno", "2 rows are named 'bruno'.*--key 'badge'"),
        (find_column, "note", "2 columns are named 'note'"),
    ],
)
def test_a_failed_lookup_says_what_to_do(find, name, message):
    with pytest.raises(InputError, match=message) as caught:
        find(STAFF, name)
    assert "\n" not in str(caught.value)


def test_a_nested_header_answers_to_its_innermost_level():
    paths = [["year"], ["a", "low"], ["a", "high"], ["b", "low"]]
    table = Table([" / ".join(path) for path in paths], [["2024", "1", "2", "3"]], header_paths=paths)
    assert (find_column(table, "high"), find_column(table, "B / Low"), find_row(table, 2024)) == (2, 3, 0)
    with pytest.raises(InputError, match="'a / low', 'b / low'"):
        find_column(table, "low")
