"""Delimited files that invite a wrong reading: stray delimiters, rules, escapes, levels of headers and encodings."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmech.errors import InputError
from cellmech.tables.readers import read_table
from cellmech.tables.table import Table

PEOPLE = Table(["name", "city"], [["Al", "Rome"], ["Bo", "Oslo"]])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.txt"

    def write_and_read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("delimiter", "text"),
    [
        (",", "Order #,Item,Note\n#1001,Tea,gift\n#1002,Milk\n#1003,Rice,late"),
        (",", "name,Order #\nAl,#1002\nCy,#1001"),
        (",", "#,name\n#1,Al\n#2,Bo"),
        (",", "name,# of teas\nAl,#3\nBo,#4"),
        (",", "Room #A,Guest\nR#1,Al\nR#2,Bo"),
        (",", "id,tags\n1,#a #b #c\n2,#d #e #f\n3"),
        (",", "id,path\n1,a|b|c|d\n2,e|f|g|h\n3,i|j|k|l"),
        (",", "id,tags\n1,a;b;c;d\n2,e;f;g;h\n3,i;j;k;l"),
        (",", "in|out,day,door\n1|2,Mon,A\n3|4,Tue,B"),
        (";", "Order #;Sum\n#1;1,5\n#2;2,5"),
        (";", "a;b, cm;c, kg\nx;1,5;2\ny;2,5;3,5"),
        ("\t", "Order #\tItem\n#1\tTea, green\n#2\tMilk"),
        ("#", "name#city, state#size\nAl#Rome#3\nBo#Waco, TX#4\nCy#Oslo#5"),
    ],
)
def test_a_stray_delimiter_stays_in_its_cell(read, delimiter, text):
    header, *rows = (line.split(delimiter) for line in text.split("\n"))
    assert read(text) == Table(header, [row + [""] * (len(header) - len(row)) for row in rows])


@pytest.mark.parametrize(
    "text",
    [
        "name\nSmith, Al\nJones, Bo\nWu, Cy",
        "name\nSmith,Al\nJones,Bo",
        "name\nAl\nSmith, Jo\nBo\nWu, Cy",
        "address\n1 Elm St, Waco, TX\n2 Oak St, Reno, NV",
        "born\nSmith, 1990\nJones, 1985",
        "sum\n1,234,567\n2,345,678",
        "sum\n1,5\n2,5",
        "order\nTea #1\nMilk #2",
        "tags\nred;big\nblue;small",
        "name   price\nTea    1,500\nMilk   2,250\nRice   3,000",
        "tags\nred,big,new\nblue,small,old",
        "item\nTea, green\nMilk, 2%\nRice, 5 kg",
        "name   price, $\nTea    1,500\nMilk   2,250",
        "Price, EUR\n1,5\n2,5",
        "Item  Price, $\nLongname 1,500\nTea   2,250",
        "Full address\n1 Elm St,Waco,TX\n2 Oak St,Reno,NV",
    ],
)
def test_what_may_be_one_column_is_refused_until_its_lines_are_kept_whole(read, text):
    with pytest.raises(InputError, match="--delimiter"):
        read(text)
    header, *rows = text.split("\n")
    assert read(text, delimiter="tab") == Table([header], [[row] for row in rows])


@pytest.mark.parametrize(
    "text",
    [
        "Size;Colour,Item,Note\nS;red,Tea,gift\nM;blue,Milk\nL;red,Rice,late",
        "Part#A,Item\nP#1,Tea\nP#2,Milk",
        "a|b, cm\nx|1,5\ny|2,5",
    ],
)
def test_two_likely_delimiters_are_refused(read, text):
    with pytest.raises(InputError, match=r"could separate.*--delimiter"):
        read(text)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Sales\nname,sum\nAl,3\nBo,4", {}),
        ("Sales\nname, 2024\nAl, 3\nBo, 4", {}),
        ("Sales\n\nname,city\nAl,Rome", {}),
        ('Sales\n"name","city"\nAl,Rome', {}),
        ("Sales,\nname,city\nAl,Rome", {}),
        ("Sales\n=====\nname,city\nAl,Rome", {}),
        ("Sales\nname,city\nAl,Rome", {"header_row": 2}),
    ],
)
def test_a_title_that_shows_itself_to_be_one_is_read(read, text, options):
    table = read(text, **options)
    assert (table.title, table.header[0], table.rows[0][0]) == ("Sales", "name", "Al")


@pytest.mark.parametrize("gap", ["", "----"])
@pytest.mark.parametrize("lines", ["Smith, Al\nJones, Bo", "Tea 1,500\nMilk 2,250"])
def test_a_gap_under_one_column_s_name_does_not_make_it_a_title(read, gap, lines):
    with pytest.raises(InputError, match="Row 1 may be a title"):
        read(f"name\n{gap}\n{lines}")


@pytest.mark.parametrize("preamble", ["# exported today\n", "Report #4\n\n"])
def test_a_title_s_punctuation_is_no_delimiter(read, preamble):
    assert read(f"{preamble}Order #,n\n#1,3\n#2,4") == Table(
        ["Order #", "n"], [["#1", "3"], ["#2", "4"]], preamble.strip()
    )


@pytest.mark.parametrize(
    "text",
    [
        "| name | city |\n|---|---|\n| Al | Rome |\n| Bo | Oslo |",
        "name|city\n:-|-:\nAl|Rome\nBo|Oslo",
        " name | city\n------+------\n Al | Rome\n Bo | Oslo\n(2 rows)",
        "|name|city|\n|———|———|\n|Al|Rome|\n|Bo|Oslo|",
        "+----+----+\n|name|city|\n+====+====+\n| Al |Rome|\n+----+----+\n| Bo |Oslo|\n+----+----+",
        "|name|city|\n|____|____|\n|Al|Rome|\n|Bo|Oslo|",
        "name,city\n----,----\nAl,Rome\nBo,Oslo",
        "name\tcity\n----\t----\nAl\tRome\nBo\tOslo",
    ],
)
def test_a_rule_is_no_row(read, text):
    assert read(text) == PEOPLE


def test_nor_is_a_drawn_box(read):
    assert read("┌───┬───┐\n│name│city│\n├───┼───┤\n│Al│Rome│\n│Bo│Oslo│\n└───┴───┘", delimiter="│") == PEOPLE


@pytest.mark.parametrize("header", ["||name||city||", "|| name || city ||"])
def test_jira_s_doubled_pipes_leave_names_over_their_columns(read, header):
    assert read(f"{header}\n|Al|Rome|\n|Bo|Oslo|") == PEOPLE


def test_a_comment_that_holds_the_delimiter_is_not_taken_for_the_header(read):
    with pytest.raises(InputError, match=r"may be a comment\. Pass --header-row 3"):
        read("# made today\n# units: kg, m\nname,age\nAl,3\nBo,4")
    assert read("# of teas,name\n1,Al\n2,Bo").header == ("# of teas", "name")


def test_nor_is_the_first_row_under_a_header_with_blanks(read):
    with pytest.raises(InputError, match=r"Row 2 holds figures.*--header-row"):
        read("name,\nAl,7\nBo,3")
    assert read("Cup,,\nteam,1,2\nred,3,0\nblue,0,4").header == ("team", "1", "2")


def test_a_rule_under_a_title_is_no_row(read):
    assert read("Staff\n\n| name | city |\n| - | - |\n| Al | Rome |\n| Bo | Oslo |").rows == PEOPLE.rows


def test_dashes_for_missing_values_are_a_row(read):
    assert read("a|b\nx|1\n-|-").rows[-1] == ("-", "-")
    assert read("a,b\nx,1\n---,---").rows[-1] == ("---", "---")


@pytest.mark.parametrize(
    ("line", "cell"),
    [
        (r'"last","a \"big\" one"', 'a "big" one'),
        (r"last,a \"big\" one", 'a "big" one'),
        (r'"last","\"C:\new\""', r'"C:\new"'),
        (r"last,Waco\, TX", "Waco, TX"),
        ("last,C:\\", "C:\\"),
        (r'"last","C:\dir\"', "C:\\dir\\"),
        (r'"last","""a \""big\"" one"""', r'"a \"big\" one"'),
    ],
)
def test_an_escape_is_found_however_late(read, line, cell):
    assert read('"key","value"\n' + '"row","plain text"\n' * 12_000 + line).rows[-1] == ("last", cell)


@pytest.mark.parametrize("piece", ["a.", "a@", "/a", "1 ", "1-"])
def test_a_long_cell_is_read(read, piece):
    cell = f"http://{piece * 50_000}a"  # A pattern that backtracks would never finish with this.
    assert read(f"a,b\nx,{cell}\n").rows == (("x", cell),)


@pytest.mark.parametrize("index_name", ["name", None])
@pytest.mark.parametrize(
    "paths",
    [
        [("n", "min"), ("n", "max")],
        [("n", "min"), ("m", "max")],
        [("n", "2023"), ("n", "2024")],
        [("n", "min")],
        [("a", "x", "p"), ("a", "x", "q"), ("a", "y", "p")],
    ],
)
def test_the_levels_that_pandas_writes_are_one_header(read, tmp_path, paths, index_name):
    index = pd.Index(["Al", "Bo"], name=index_name)
    frame = pd.DataFrame([[1] * len(paths), [2] * len(paths)], index, pd.MultiIndex.from_tuples(paths))
    assert read(frame.to_csv()) == read_table(frame)
    if len(paths[0]) == 2:
        frame.to_excel(tmp_path / "t.xlsx", engine="openpyxl")
        assert read_table(tmp_path / "t.xlsx") == read_table(frame)


def test_so_are_a_pivot_table_s_named_levels(tmp_path):
    sales = pd.DataFrame({"shop": ["a", "a", "b", "b"], "day": ["x", "y", "x", "y"], "n": [1, 2, 3, 4]})
    sales.pivot(index="shop", columns="day", values=["n"]).to_excel(tmp_path / "t.xlsx", engine="openpyxl")
    table = read_table(tmp_path / "t.xlsx")
    assert (table.header, table.rows) == (("day / shop", "n / x", "n / y"), (("a", "1", "2"), ("b", "3", "4")))


def test_so_are_they_over_words_and_beside_two_keys(read):
    table = read(",,n,n\n,,first,last\nteam,name,,\nred,Al,ash,elm\nred,Bo,oak,yew")
    assert (table.header, len(table.rows)) == (("team", "name", "n / first", "n / last"), 2)


@pytest.mark.parametrize(
    "text",
    [
        "name,n,m\n,min,max\nAl,1,2\nBo,3,4",
        "Price,Close,High\nTicker,A,A\nDate,,\nMon,1,2",
        "name,n,n\n,min,max\nAl,1,2\nBo,3,4",
        "n,n,m\nmin,max,min\n1,2,3\n4,5,6",
        "name,2023,2023\n,1,2\nAl,1,2\nBo,3,4",
        ",n,n\nweek,1,2\nname,,\nAl,1,2",
    ],
)
def test_a_row_that_may_be_a_level_or_data_is_refused(read, text):
    with pytest.raises(InputError, match=r"second level.*--header-row 1"):
        read(text)
    assert len(read(text, header_row=1).rows) == 3


def test_an_empty_key_or_a_section_s_label_is_no_level(read):
    assert read(",name,age\n,Al,3\n,Bo,4\nall,,7").shape == (3, 3)
    assert read(",a,b\nx,1,2\nFruit,,\ny,3,4").shape == (3, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(read, encoding):
    content = "\ufeffname\tcity\r\nZoë\tKöln\r\n".encode(encoding)
    assert read(content) == read(content, encoding="cp1252") == Table(["name", "city"], [["Zoë", "Köln"]])


CELLS = st.text("ab1,;|# ", min_size=1, max_size=5).map(lambda text: f"x{text}x")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.lists(CELLS, min_size=2, max_size=3), min_size=1, max_size=4), delimiter=st.sampled_from(",;\t")
)
def test_under_a_plain_header_no_cell_s_text_changes_the_delimiter(read, rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([["a", "b", "c"], *rows])
    assert read(out.getvalue()) == Table(["a", "b", "c"], [[*row, ""][:3] for row in rows])
