"""Workbooks and DataFrames."""

from datetime import datetime, time, timedelta
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pytest
from openpyxl import Workbook

from cellmech.errors import InputError
from cellmech.tables.readers import read_table
from cellmech.tables.table import Merge, Table


def workbook(rows, merges=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merges:
        book.active.merged_cells.add(cells)  # Unlike `merge_cells`, this does not expand the range.
    return book


@pytest.fixture
def read(tmp_path):
    def save_and_read(book, **options):
        book.save(tmp_path / "t.XLSX")
        return read_table(tmp_path / "t.XLSX", **options)

    return save_and_read


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        ("007", "General", "007"),
        (7, "000", "007"),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (0.125, "0.0%", "12.5%"),
        (2.675, "0.00", "2.68"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (-1234.5, "#,##0.00\\ [$€-407]", "-1,234.50 €"),
        (12345, "0.00E+00", "1.23E+04"),
        (0.5, "# ?/?", "0.5"),
        (1500, "#,##0,", "1500"),
        (datetime(2024, 3, 4), "mm-dd-yy", "2024-03-04"),
        (datetime(2024, 3, 4, 5, 6), "m/d/yy h:mm", "2024-03-04 05:06:00"),
        (time(14, 5), "h:mm", "14:05:00"),
        (timedelta(hours=30), "[h]:mm", "30:00:00"),
    ],
)
def test_cells_follow_their_format(read, value, number_format, shown):
    book = workbook([["name", "value"], ["a", value]])
    book.active["B2"].number_format = number_format
    assert read(book).rows == (("a", shown),)


def test_title_nested_header_and_merges(read):
    rows = [["Cup"], [], ["team", "score"], [None, "home", "away"], ["red", 1, 2], [], [None, 3, 4]]
    table = read(workbook(rows, ["A1:C1", "A3:A4", "B3:C3", "A5:A5", "B7:C7"]))
    assert (table.title, table.header) == ("Cup", ("team", "score / home", "score / away"))
    assert table.rows == (("red", "1", "2"), ("", "3", "3"))
    assert table.merges == (Merge(1, 1, 1, 2),)


def test_a_merged_header_does_not_swallow_the_first_row(read):
    book = workbook([["name", None, "age"], ["Ann", "Lee", 30], ["Bo", "Ek", 40]], ["A1:B1"])
    with pytest.raises(InputError, match="--header-row 1"):
        read(book)
    assert read(book, header_row=1).rows[0] == ("Ann", "Lee", "30")


def test_sheets(read):
    book = workbook([["Only a note."]])
    first = book.create_sheet("2024")
    first.append(["a", "b"])
    first.append(["x", 1])
    assert read(book).rows == (("x", "1"),)
    book.copy_worksheet(first)["B2"] = 2
    with pytest.raises(InputError, match=r"--sheet.*'2024 Copy'"):
        read(book)
    assert read(book, sheet="2024").rows == (("x", "1"),)
    assert read(book, sheet="3").rows == read(book, sheet="2024 copy").rows == (("x", "2"),)


def test_a_formula_needs_a_saved_result(read, tmp_path):
    with pytest.raises(InputError, match="B2 has no saved result"):
        read(workbook([["a", "b"], ["x", "=1+1"]]))
    with ZipFile(tmp_path / "t.XLSX") as old, ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</f>", b"</f><v>2</v>"))
    assert read_table(tmp_path / "saved.xlsx").rows == (("x", "2"),)


def test_a_far_cell_costs_nothing_and_a_huge_merge_is_refused(read):
    book = workbook([["a", "b"], ["x", 1]])
    book.active["XFD1048576"].number_format = "0.0"
    assert read(book).shape == (1, 2)
    with pytest.raises(InputError, match="limit of 500,000 cells"):
        read(workbook([["a", "b"], ["x", 1]], ["A2:XFD1048576"]))


def test_an_archive_that_expands_hugely_is_refused(tmp_path):
    with ZipFile(tmp_path / "t.xlsx", "w", ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"<si/>" * 4_100_000)
    with pytest.raises(InputError, match="limit of 4,000,000 tags"):
        read_table(tmp_path / "t.xlsx")


def test_a_frame_keeps_each_column_s_type_and_drops_row_numbers():
    frame = pd.DataFrame({"id": [7, 8], "x": pd.array([0.1, None], dtype="float32"), "code": ["NA", None]})
    frame["day"] = pd.to_datetime(["2024-03-04", None])
    rows = [["8", "", "", ""], ["7", "0.1", "NA", "2024-03-04"]]
    assert read_table(frame.iloc[[1, 0]]) == Table(["id", "x", "code", "day"], rows)
    assert read_table(frame.set_index("id")).row_headers == ("7", "8")


def test_a_frame_s_levels_become_paths():
    levels = pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")])
    table = read_table(pd.DataFrame([[1, 2], [3, 4]], index=levels, columns=levels))
    assert table.header_paths == ((), ("a", "x"), ("a", "y"))
    assert table.rows == (("a / x", "1", "2"), ("a / y", "3", "4"))
