"""Workbooks and DataFrames."""

import re
from datetime import datetime, time, timedelta
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.utils.datetime import MAC_EPOCH

from cellmech.errors import InputError
from cellmech.tables.readers import read_table
from cellmech.tables.readers.cell_format import shown_number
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
        (0.475, "?0.0%", "47.5%"),
        (21341234, "00000-0000", "02134-1234"),
        (5551234567, "[<=9999999]###-####;\\(###\\)\\ ###\\-####", "(555) 123-4567"),
        (12345, "##0.0E+0", "12.3E+3"),
        (-2.5, "# ?/?", "-2 1/2"),
        (-0.5, "#\\ ?/4", "-2/4"),
        (1.25, "# ??/16", "1 4/16"),
        (1_530_000, '0.0,,"M"', "1.5M"),
        (1e30, "0.00", f"1{'0' * 30}.00"),
        (1, '"Yes";;"No"', "Yes"),
        # Where only the colour, or nothing, would show the sign.
        (-1234.1, '"$"#,##0.00;[Red]"$"#,##0.00', "-$1,234.10"),
        (-5, '"$"0.0;[Red]0', "-5"),
        (-5, "General;[Red]General", "-5"),
        (-5, '[>=1000]0.0,"K";0', "-5"),
        (-5000, '[>999]0,"K";[<-999]0,"K";0', "-5K"),
        (-0.00012, "0.0E+00;[Red]0.0E+00", "-1.2E-04"),
        (-5, "General;-General", "-5"),
        (-5, '0;[Red]"$"0', "-$5"),
        (-5000, '0;[Red]0,"K"', "-5K"),
        (-5, "+0;[Red]+0", "-5"),
        (-5, '0 "Dr";0 "Cr"', "5 Cr"),
        (-5, "▲0;▼0", "▼5"),
        (-5, "0;0-", "5-"),
        (-0.001, "0.00", "0.00"),
        # Where xlfmt alone would give another number, add a dollar sign or lose a unit.
        (12.5, "0.0E+0", "1.3E+1"),
        (5, "[$-409]0.00", "5.00"),
        (0.5, "0.#%", "50%"),
        (5, '0.## "kg"', "5 kg"),
        (5.25, 'General" kg"', "5.25 kg"),
        (1.5, "?/4", "1.5"),
        (5, "0.0 days", "5"),
        (1234.5, "Standard", "1234.5"),
        (0, "#E+0", "0"),
        # Where the format hides the number.
        (-5, ";;;", "-5"),
        (0, '#" kg"', "0"),
        (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "0"),
        (20240304, "yyyy-mm-dd", "20240304"),
        (43018.99999994213, "yyyy-mm-dd hh:mm:ss", "2017-10-11 00:00:00"),
        (43018.99999994213, "yyyy-mm-dd", "2017-10-11"),
        (0.49999994, "h:mm AM/PM", "12:00:00"),
        (83.4 / 86_400, "mm:ss.0", "00:01:23.400000"),
        (1.25, "h:mm", "06:00:00"),
        (-0.25, "h:mm", "-6:00:00"),
        (1.24999994, "[h]:mm:ss", "30:00:00"),
        ("up_x000D_down_x000D_\nleft_x0009_right", "General", "up\ndown\nleft\tright"),
        ("_x005F_x000D_", "General", "_x000D_"),
        (CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6")), "General", "10^6"),
        (CellRichText("H", TextBlock(InlineFont(vertAlign="subscript"), "2"), "O"), "General", "H2O"),
        (CellRichText(TextBlock(InlineFont(strike=True), "10"), "12"), "General", "~~10~~12"),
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


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    value=st.builds(lambda digits, power: digits / 10**power, st.integers(-(10**9), 10**9), st.integers(0, 9)),
    whole=st.sampled_from(["0", "#", "##0", "#,##0", "??0", "000"]),
    decimals=st.sampled_from(["", ".0", ".00", ".#", ".0#", ".##", ".??"]),
    ending=st.sampled_from(["", "%", "E+0", "E+00", "E-00"]),
    frame=st.sampled_from(["{0}", '{0}" kg"', "{0};[Red]{0}", "[>5]{0};{0}", "[$-409]{0}_)", "[$€-407]* {0};-{0}"]),
)
def test_a_format_only_rounds(value, whole, decimals, ending, frame):
    shown = shown_number(repr(value), frame.format(whole + decimals + ending), MAC_EPOCH)
    number = re.sub("[ ,%€kg]", "", shown)
    scale = 0.01 if "%" in shown else 1
    last_place = scale * 10.0 ** (int(number.partition("E")[2] or 0) - len(decimals[1:]))
    assert float(number) * scale == pytest.approx(value, abs=last_place * 0.5001)


@pytest.fixture
def read_edited(tmp_path):
    def save_edit_and_read(book, *edits, rename=str):
        """Replaces text in a workbook's parts, and renames them. A part that is given no name is left out."""
        book.save(tmp_path / "old.xlsx")
        with ZipFile(tmp_path / "old.xlsx") as old, ZipFile(tmp_path / "new.xlsx", "w") as new:
            parts = {rename(name): old.read(name).decode() for name in old.namelist() if rename(name)}
            for before, after in edits:
                assert any(before in text for text in parts.values())
                parts = {name: text.replace(before, after) for name, text in parts.items()}
            for name, text in parts.items():
                new.writestr(name, text)
        return read_table(tmp_path / "new.xlsx").rows

    return save_edit_and_read


def one_number(value, number_format="0.0"):
    book = workbook([["key", "value"], ["x", value]])
    book.active["B2"].number_format = number_format
    return book


@pytest.mark.parametrize(
    "edit",
    [
        ("<sheetView ", '<sheetView showZeroes="0" '),
        ("<workbookView ", '<workbookView WindowWidth="9" '),
        ('<family val="2"/>', '<family val="34"/>'),
        ('<color theme="1"/>', '<color rgb="red"/>'),
        ("<fill><patternFill/></fill>", "<fill/>"),
        ("builtinId", "biltinId"),
        ('<pageMargins left="0.75"', '<pageMargins left=""'),
        ('W3CDTF">', 'W3CDTF">today'),
        ('<dimension ref="A1:B2"/>', '<dimension ref="all"/>'),
        (' r="B2"', ""),
        ('<row r="2">', "<row>"),
        ("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"),
    ],
)
def test_sloppiness_outside_the_cells_is_passed_over(read_edited, edit):
    assert read_edited(one_number(3), edit) == (("x", "3.0"),)


def test_parts_may_be_missing_or_oddly_named(read_edited):
    assert read_edited(one_number(3), rename=lambda name: "" if "styles" in name else name) == (("x", "3"),)
    assert read_edited(one_number(3), (' s="1"', ' s="9"')) == (("x", "3"),)
    assert read_edited(one_number(3), rename=lambda name: name.upper().replace("/", "\\")) == (("x", "3.0"),)
    with pytest.raises(InputError, match="damaged"):
        read_edited(one_number(3), rename=lambda name: "" if "sheet1" in name else name)


@pytest.mark.parametrize(
    ("number", "value", "shown"), [(44, -1234.5, "$(1,234.50)"), (44, 5, "$5.00"), (31, 45355, "2024-03-04")]
)
def test_formats_that_are_known_by_their_number(read_edited, number, value, shown):
    assert read_edited(one_number(value, "0.00"), ('numFmtId="2"', f'numFmtId="{number}"')) == (("x", shown),)


@pytest.mark.parametrize("settings", [{"epoch": MAC_EPOCH}, {"iso_dates": True}])
def test_other_ways_to_store_a_date(read, settings):
    book = workbook([["day", "hour"], [datetime(2024, 3, 4, 5, 6), time(14, 5)]])
    for name, value in settings.items():
        setattr(book, name, value)
    assert read(book).rows == (("2024-03-04 05:06:00", "14:05:00"),)


def test_a_zero_that_stands_in_for_a_formula_s_result_is_refused(read_edited):
    zero = ("</f>", "</f><v>0</v>")
    with pytest.raises(InputError, match="B2 has no saved result"):
        read_edited(one_number("=1+1"), zero)
    assert read_edited(one_number("=1-1"), zero, (' fullCalcOnLoad="1"', "")) == (("x", "0.0"),)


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
