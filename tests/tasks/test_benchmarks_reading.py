"""The readers, on small invented files in each benchmark's layout."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmech import load_run
from cellmech.errors import CellmechWarning, InputError
from cellmech.tasks.benchmarks import BENCHMARKS, is_correct, read_benchmark

quick = settings(max_examples=30, derandomize=True, deadline=None, database=None)

WTQ_QUESTIONS = "data/pristine-unseen-tables.tsv"
WTQ_TAGGED = "tagged/data/pristine-unseen-tables.tagged"
WTQ_TABLE = "csv/9-csv/4.csv"
HITAB_QUESTIONS = "data/test_samples_qualitycheck.jsonl"
HITAB_TABLE = "data/tables/raw/012.json"
AITQA_QUESTIONS = "raw_data/aitqa_questions.jsonl"
AITQA_TABLES = "raw_data/aitqa_tables.jsonl"
TABFACT_STATEMENTS = "tokenized_data/test_examples.json"
TABFACT_TABLE = "data/all_csv/7.html.csv"
GSM8K = "grade_school_math/data/test.jsonl"


def jsonl(*records):
    return "\n".join(map(json.dumps, records))


def wtq(table='"tree","height"\n"oak","1,200"\n', answer="1,200", canonical="1200.0", html="<table></table>"):
    return {
        WTQ_QUESTIONS: f'id\tutterance\tcontext\ttargetValue\nq1\t"how\\ptall?\t{WTQ_TABLE}\t{answer}\n',
        WTQ_TAGGED: f"id\ttargetValue\ttargetCanon\nq0\t5\t5.0\nq1\t{answer}\t{canonical}\n",
        WTQ_TABLE: table,
        "csv/9-csv/4.html": html,
        "page/9-page/4.json": '{"title": "Orchard"}',
    }


def node(row, column, *children):
    return {"row_index": row, "column_index": column, "children": list(children)}


def hitab(texts=(("tree", "height"), ("oak", "4")), answer=(4.0,), regions=(), top=(), left=(), **fields):
    bounds = ("first_row", "first_column", "last_row", "last_column")
    table = {
        "title": "",
        "texts": texts,
        "merged_regions": [dict(zip(bounds, region, strict=True)) for region in regions],
        "top_root": node(-1, -1, *top),
        "left_root": node(-1, -1, *left),
        "top_header_rows_num": 2,
        "left_header_columns_num": 1,
    }
    question = {"id": "h1", "table_id": "012", "question": "how tall?", "answer": answer}
    return {
        HITAB_QUESTIONS: jsonl(question) + "\r\n",
        "data/test_samples.jsonl": jsonl(question | {"answer": ["uncorrected"]}),
        HITAB_TABLE: json.dumps(table | fields, indent=1),
    }


def aitqa(columns=(["fare"],), rows=(["north"],), data=(["$4"],), name="tab-1", answer="$4"):
    return {
        AITQA_QUESTIONS: jsonl({"id": "a1", "table_id": name, "question": "Fare?", "answers": [answer]}),
        AITQA_TABLES: jsonl({"id": name, "column_header": columns, "row_header": rows, "data": data}),
    }


def tabfact(table="tree#height\r\noak#4\r\n", labels=(1, 0)):
    statements = [f"oak be {number}" for number in range(len(labels))]
    entries = {"7.html.csv": [statements, labels, "orchard"]}
    return {TABFACT_STATEMENTS: json.dumps(entries, indent=1), TABFACT_TABLE: table}


def gsm8k(answers=("1,200", "-3")):
    solutions = (f"Twice 2 is <<2*2=4>>4.\n#### {answer}" for answer in answers)
    return {GSM8K: jsonl(*({"question": "How many?", "answer": text} for text in solutions))}


VALID = {"wtq": wtq(), "hitab": hitab(), "aitqa": aitqa(), "tabfact": tabfact(), "gsm8k": gsm8k()}
REQUIRED = [(name, path) for name in VALID for path in VALID[name] if path != "data/test_samples.jsonl"]


def write(folder, contents):
    for relative, text in contents.items():
        path = Path(folder, relative)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def read(name, contents, **options):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, contents)
        return read_benchmark(name, folder, **options)


def table_of(name, contents):
    return read(name, contents)[0].table


def test_a_study_asks_the_questions_of_every_benchmark_given(folder_of, command, tmp_path):
    for name, contents in VALID.items():
        write(tmp_path / name, contents)
    given = [word for name in VALID for word in ("--benchmark", f"{name}={tmp_path / name}")]
    options = ["--only", "dynamics,depth", "--tables", 2, "--out", tmp_path / "run"]
    assert command("study", "--model", folder_of("llama"), *given, *options)[0] == 0
    run, asked = load_run(tmp_path / "run"), {name: read(name, VALID[name]) for name in VALID}
    assert run["effective-depth"].data["count"].sel(task="maths").sum() == len(asked.pop("gsm8k"))
    assert set(run["attention-dynamics"].data["example"].values) == {q.id for own in asked.values() for q in own}


def test_wtq_question():
    (question,) = read("wtq", wtq())
    assert (question.id, question.question, question.answers) == ("q1", '"how|tall?', ("1,200",))
    assert (question.table.title, question.answer_cell) == ("Orchard", (0, 1))
    assert is_correct(question, ["1200"])


def test_wtq_answers_are_split_and_then_unescaped_in_one_pass():
    field = r'"Oak|a\pb|c\nd|\\n|\\p'
    (question,) = read("wtq", wtq(answer=field, canonical=field))
    assert question.answers == ('"Oak', "a|b", "c\nd", r"\n", r"\p")


def test_wtq_csv_escapes_and_awkward_headers():
    table = table_of("wtq", wtq('"","a\nb","x","x"\n"\\"hi\\", ok","\\\\n","1\n\n2","3\u00a0m"\n'))
    assert table.header == ("", "a\nb", "x", "x")
    assert table.rows == (('"hi", ok', r"\n", "1\n\n2", "3\u00a0m"),)


@quick
@given(st.lists(st.lists(st.text('"\\,\n n|é\u2028'), min_size=2, max_size=2), min_size=2, max_size=4))
def test_any_wtq_cell_survives(grid):
    def quoted(cell):
        return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'

    table = table_of("wtq", wtq("\n".join(",".join(map(quoted, row)) for row in grid)))
    assert [list(row) for row in (table.header, *table.rows)] == grid


def test_wtq_merges_come_from_html_whose_grid_differs():
    html = """<table><tr><th rowspan="2">year<th colspan="2">crop<tr><th>kind<th>kg
        <tr><td colspan="3">Only in the HTML</td></tr>
        <tr><td rowspan="2">1901<sup>[1]</sup></td><td><span class="sortkey">z</span>fig</td><td>5</td></tr>
        <tr><td>plum</td><td>5</td></tr>
        <tr><td>1902</td><td colspan="2">frost</td></tr></table>"""
    text = '"year","crop\nkind","crop\nkg"\n"1901","fig","5"\n"1901","plum","5"\n"1902","frost","frost"\n'
    table = table_of("wtq", wtq(text, html=html))
    assert table.shape == (3, 3)
    assert table.merges == ((0, 0, 1, 0), (2, 1, 2, 2))


def test_wtq_spans_that_the_csv_does_not_bear_out_are_ignored():
    html = '<table><tr><td>tree<td>height<tr><td colspan="2">oak</table>'
    assert table_of("wtq", wtq(html=html)).merges == ()


def test_hitab_reads_the_corrected_file_and_keeps_the_first_body_row():
    (question,) = read("hitab", hitab())
    assert question.answers == ("4",)
    assert (question.table.title, question.table.header) == ("", ("tree", "height"))
    assert question.table.rows == (("oak", "4"),)


@pytest.mark.parametrize("overwritten", [["2016"], 2016, None, ""])
def test_hitab_loads_whole_where_a_correction_overwrote_a_question(overwritten):
    originals = [{"id": f"h{n}", "table_id": "012", "question": f"tree {n}?", "answer": [1]} for n in range(1584)]
    corrected = [record | {"question": "corrected?", "answer": [2016]} for record in originals]
    corrected[700]["question"] = overwritten
    contents = hitab() | {HITAB_QUESTIONS: jsonl(*corrected), "data/test_samples.jsonl": jsonl(*originals[::-1])}
    with pytest.warns(CellmechWarning, match=r"h700, on line 701.*test_samples\.jsonl") as caught:
        questions = read("hitab", contents)
    assert (len(questions), len(caught)) == (1584, 1)
    assert [question.question for question in questions[699:702]] == ["corrected?", "tree 700?", "corrected?"]
    assert questions[700].answers == ("2016",)
    del contents["data/test_samples.jsonl"]
    with pytest.raises(InputError, match=r"line 701.*here or in test_samples\.jsonl"):
        read("hitab", contents)


def test_hitab_tables_may_be_unzipped_into_one_more_folder():
    contents = {path.replace("tables/", "tables/tables/"): text for path, text in hitab().items()}
    assert read("hitab", contents)[0].table.rows == (("oak", "4"),)


def test_a_sample_s_size_is_a_whole_number():
    with pytest.raises(InputError, match="n must be a whole number"):
        read_benchmark("hitab", "unread", n=2.5)


def test_hitab_answers_become_plain_text():
    (question,) = read("hitab", hitab(answer=[2008.0, 100, 0.731205, 5e-05, -2.5, "v1.0"]))
    assert question.answers == ("2008", "100", "0.731205", "0.00005", "-2.5", "v1.0")


def test_hitab_nested_headers_and_a_row_of_units():
    texts = [
        ["crop", "yield", ""],
        ["", "wet", "dry"],
        ["", "tonnes", ""],
        ["fruit", "9", "8"],
        ["stone", "", ""],
        ["plum", "3", "2"],
        ["grain", "7", "6"],
    ]
    left = [node(2, 1, node(3, 0, node(4, 0, node(5, 0))), node(6, 0))]
    regions = [(0, 0, 2, 0), (0, 1, 0, 5), (2, 1, 2, 2)]
    table = table_of("hitab", hitab(texts, regions=regions, left=left, top_header_rows_num=3))
    assert table.header == ("crop", "yield / wet", "yield / dry")
    assert table.header_paths == (("crop",), ("yield", "wet"), ("yield", "dry"))
    assert table.rows == (
        ("tonnes", "tonnes", "tonnes"),
        ("tonnes / fruit", "9", "8"),
        ("tonnes / fruit / stone", "", ""),
        ("tonnes / fruit / stone / plum", "3", "2"),
        ("tonnes / grain", "7", "6"),
    )
    assert table.merges == ((0, 1, 0, 2),)


def test_hitab_column_parent_known_only_to_the_tree():
    texts = [["", "yield", ""], ["", "wet", "dry"], ["fig", "1", "2"]]
    top = [node(0, 1, node(1, 1), node(1, 2))]
    table = table_of("hitab", hitab(texts, top=top, top_header_rows_num=3))
    assert table.header == ("", "yield / wet", "yield / dry")


def test_hitab_header_columns_become_one_key_column():
    texts = [
        ["farm", "crop", "a", "b"],
        ["hill", "fig", "lost", ""],
        ["", "plum", "", ""],
        ["all", "", "", "2"],
    ]
    left = [node(1, 0, node(1, 1), node(2, 1)), node(3, 0)]
    regions = [(1, 0, 2, 0), (1, 2, 2, 9), (3, 0, 7, 2)]
    (question,) = read("hitab", hitab(texts, ["lost"], regions, left=left, left_header_columns_num=2))
    assert question.table.header == ("farm / crop", "a", "b")
    assert question.table.rows == (
        ("hill / fig", "lost", "lost"),
        ("hill / plum", "lost", "lost"),
        ("all", "all", "2"),
    )
    assert question.table.merges == ((0, 1, 1, 2), (2, 0, 2, 1))
    assert question.answer_cell == (0, 1)


def test_hitab_level_in_a_data_column_stays_there():
    texts = [["farm", "year", "kg"], ["hill", "1901", "5"], ["", "1902", "6"]]
    table = table_of("hitab", hitab(texts, regions=[(1, 0, 2, 0)], left=[node(1, 0, node(1, 1), node(2, 1))]))
    assert table.rows == (("hill", "1901", "5"), ("hill", "1902", "6"))
    assert table.merges == ((0, 0, 1, 0),)


@quick
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 4), max_size=6))
def test_hitab_merges_never_overlap_or_hide_a_value(regions):
    texts = [["", "a", "b", "c"], ["fig", "1", "", ""], ["", "", "", "2"], ["yew", "", "3", ""]]
    table = table_of("hitab", hitab(texts, regions=regions))
    for given_row, row in zip(texts[1:], table.rows, strict=True):
        assert all(text in ("", cell) for text, cell in zip(given_row, row, strict=True))
    blocks = [
        [(row, column) for row in range(top, bottom + 1) for column in range(left, right + 1)]
        for top, left, bottom, right in table.merges
    ]
    assert sum(map(len, blocks)) == len(set().union(*blocks))
    assert all(len({table.rows[row][column] for row, column in block}) == 1 for block in blocks)


def test_aitqa_headers_are_paths():
    columns, rows = [["Fare", "", "low"], ["Seats"]], [["North", "day"], ["", "All"]]
    (question,) = read("aitqa", aitqa(columns, rows, [["$4", "70"], ["$5", "90"]]))
    assert question.table.header == ("", "Fare / low", "Seats")
    assert question.table.header_paths == ((), ("Fare", "low"), ("Seats",))
    assert question.table.rows == (("North / day", "$4", "70"), ("All", "$5", "90"))
    assert question.answer_cell == (0, 1)


def test_aitqa_without_row_headers_and_with_untidy_text():
    data = [[r"A\u2013B", "(1) Leased   only"]]
    (question,) = read("aitqa", aitqa([["Air\nroute"], ["Note"]], [], data, answer=r"A\u2013B"))
    assert question.table.header == ("Air\nroute", "Note")
    assert question.table.rows == (("A–B", "(1) Leased   only"),)
    assert question.answers == ("A–B",)


@pytest.mark.parametrize("paths", [{"columns": [["fare"], ["3"]]}, {"rows": [["north"], ["3"]]}])
def test_aitqa_stray_number_is_dropped(paths):
    assert read("aitqa", aitqa(**paths)) == read("aitqa", aitqa())


@pytest.mark.parametrize("last", ["south", "3"])
def test_aitqa_rows_out_of_step_get_no_labels(last):
    with pytest.warns(CellmechWarning, match="tab-38"):
        table = table_of("aitqa", aitqa(rows=[["north"], [last]], name="tab-38"))
    assert table.rows == (("$4",),)


def test_tabfact_has_no_quoting_and_may_lack_the_last_line_end():
    first, second = read("tabfact", tabfact('#note\r\n"oak , elm#a | b & <c\r\nyew#\u200e4\u2028\x855'))
    assert (first.id, first.question, first.answers) == ("7.html.csv:0", "oak be 0", ("1",))
    assert (second.id, second.answers) == ("7.html.csv:1", ("0",))
    assert (first.table.title, first.table.header) == ("orchard", ("", "note"))
    assert first.table.rows == (('"oak , elm', "a | b & <c"), ("yew", "\u200e4\u2028\x855"))


def test_a_sample_does_not_favour_the_entailed_statements_that_come_first():
    sample = read("tabfact", tabfact(labels=[1] * 200 + [0] * 200), n=100)
    assert 35 < sum(question.answers == ("1",) for question in sample) < 65


def test_gsm8k_gold_follows_the_marker():
    found = [(question.id, question.answers, question.table) for question in read("gsm8k", gsm8k())]
    assert found == [("gsm8k-0", ("1200",), None), ("gsm8k-1", ("-3",), None)]


@quick
@given(st.integers(1, 25), st.integers())
def test_a_smaller_sample_starts_a_larger_one(n, seed):
    contents = gsm8k(range(20))
    shuffled = read("gsm8k", contents, n=99, seed=seed)
    assert sorted(shuffled, key=lambda question: int(question.answers[0])) == read("gsm8k", contents)
    assert read("gsm8k", contents, n=n, seed=seed) == shuffled[:n]
    assert read("gsm8k", contents, n=99, seed=seed + 1) != shuffled


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_bom_and_other_line_ends_change_nothing(name, line_end):
    contents = wtq('"a\nb","c"\n"1\n2","3"\n') if name == "wtq" else VALID[name]
    resaved = {
        path: "\ufeff" + (text + "\n  \n\n").replace("\r\n", "\n").replace("\n", line_end)
        for path, text in contents.items()
    }
    assert read(name, resaved) == read(name, contents)


def test_bad_arguments(tmp_path):
    with pytest.raises(InputError, match=r"'squad'\. Choose from wtq, hitab"):
        read_benchmark("squad", tmp_path)
    with pytest.raises(InputError, match="at least 1"):
        read_benchmark("wtq", tmp_path, n=0)


@pytest.mark.parametrize(("name", "path"), REQUIRED)
def test_a_missing_file_is_named(name, path):
    with pytest.raises(InputError, match="Unzip" if path == HITAB_TABLE else Path(path).name):
        read(name, {other: text for other, text in VALID[name].items() if other != path})


@pytest.mark.parametrize(("name", "path"), [item for item in REQUIRED if not item[1].endswith(".html")])
@pytest.mark.parametrize(("content", "line"), [("", 1), ("[1]", 1), ("{}", 1), (b"a\nb\xe9", 2)])
def test_any_unusable_file_is_named(name, path, content, line):
    with pytest.raises(InputError, match=f"{Path(path).name}, line {line}: expected"):
        read(name, VALID[name] | {path: content})


@pytest.mark.parametrize(
    ("name", "contents", "path", "line", "expected"),
    [
        ("wtq", wtq('"a","b"\n"1\n2","3"\n"4"\n'), WTQ_TABLE, 4, "2 fields"),
        ("wtq", wtq('"a","b"\n"1","say ""hi"""\n'), WTQ_TABLE, 2, "for a quote"),
        ("wtq", wtq('"a","b"\n"1","cut sh'), WTQ_TABLE, 2, "double quotes"),
        ("wtq", wtq("a;b\n1;2\n"), WTQ_TABLE, 1, "separated by ','"),
        ("wtq", wtq(canonical="1|2"), WTQ_TAGGED, 3, "one value for each"),
        ("wtq", wtq() | {WTQ_TAGGED: wtq(answer="9")[WTQ_TAGGED]}, WTQ_QUESTIONS, 2, "same as on line 3"),
        ("hitab", hitab(answer=[]), HITAB_QUESTIONS, 1, "numbers or strings"),
        ("hitab", hitab(answer=[float("nan")]), HITAB_QUESTIONS, 1, "numbers or strings"),
        ("hitab", hitab([["a", "b"], ["1"]]), HITAB_TABLE, 3, "one length"),
        ("hitab", hitab(left=[node(7, 0)]), HITAB_TABLE, 19, "within 'texts'"),
        ("hitab", hitab(top_header_rows_num=3), HITAB_TABLE, 24, "from 1 to 2"),
        ("aitqa", aitqa(rows=[["north"], ["south"]]), AITQA_TABLES, 1, "1 paths"),
        (
            "aitqa",
            aitqa() | {AITQA_TABLES: aitqa(name="x")[AITQA_TABLES]},
            AITQA_QUESTIONS,
            1,
            "id of a table",
        ),
        ("aitqa", aitqa() | {AITQA_TABLES: jsonl({"id": "x"}, {"id": "x"})}, AITQA_TABLES, 2, "on line 1"),
        ("tabfact", tabfact(labels=[2]), TABFACT_STATEMENTS, 2, "0 or 1"),
        ("tabfact", tabfact("a#b\n1#2#3"), TABFACT_TABLE, 2, "2 fields"),
        ("tabfact", tabfact("a#b\n"), TABFACT_TABLE, 2, "rows below"),
        ("gsm8k", gsm8k(["1", "many"]), GSM8K, 2, "an integer"),
        ("gsm8k", {GSM8K: gsm8k()[GSM8K][:-4]}, GSM8K, 2, "valid JSON"),
    ],
)
def test_a_malformed_file_is_explained_in_one_line(name, contents, path, line, expected):
    with pytest.raises(InputError, match=f"{Path(path).name}, line {line}: expected .*{expected}") as caught:
        read(name, contents)
    assert "\n" not in str(caught.value)
