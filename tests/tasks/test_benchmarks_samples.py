"""The readers on real samples, which their licences keep out of this repository."""

import ast
import json
import re
from pathlib import Path

import pytest

from cellmech.tasks.benchmarks import BENCHMARKS, is_correct, read_benchmark

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "benchmarks"

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no benchmark samples beside the repository")


def read(name):
    return read_benchmark(name, SAMPLES / name)


def records(path):
    return [json.loads(line) for line in (SAMPLES / path).read_bytes().splitlines()]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_question_loads_and_accepts_only_its_gold_answer(name):
    questions = read(name)
    assert len({question.id for question in questions}) == len(questions) == 60
    tables = {question.table for question in questions} - {None}
    assert len(tables) == {"wtq": 54, "hitab": 51, "aitqa": 42, "tabfact": 30, "gsm8k": 0}[name]
    for question in questions:
        assert is_correct(question, question.answers)
        assert not is_correct(question, ["987654"])


def test_wtq_tables_agree_with_their_tsv_form():
    def squeezed(cells):
        return ["".join(cell.split()) for cell in cells]

    def unescaped(field):
        parts = field.split("\\\\")
        return "\\".join(part.replace("\\n", "\n").replace("\\p", "|") for part in parts)

    listing = (SAMPLES / "wtq/data/pristine-unseen-tables.tsv").read_text(encoding="utf-8")
    for question, stem in zip(read("wtq"), re.findall(r"\t(csv/\S+)\.csv\t", listing), strict=True):
        lines = (SAMPLES / f"wtq/{stem}.tsv").read_text(encoding="utf-8").removesuffix("\n").split("\n")
        expected = [squeezed(map(unescaped, line.split("\t"))) for line in lines]
        assert [squeezed(row) for row in (question.table.header, *question.table.rows)] == expected


def test_hitab_keeps_every_cell_and_every_level_in_its_own_row():
    for question, record in zip(read("hitab"), records("hitab/data/test_samples.jsonl"), strict=True):
        raw = json.loads((SAMPLES / f"hitab/data/tables/raw/{record['table_id']}.json").read_bytes())
        skipped, stub = raw["top_header_rows_num"] - 1, raw["left_header_columns_num"]
        for texts, row in zip(raw["texts"][skipped:], question.table.rows, strict=True):
            assert all(text in row[0] for text in texts[:stub])
            assert all(text in ("", cell) for text, cell in zip(texts[stub:], row[1:], strict=True))
        pending = [(node, []) for node in raw["left_root"]["children"]]
        while pending:
            node, parents = pending.pop()
            levels = [*parents, raw["texts"][node["row_index"]][node["column_index"]]]
            assert all(level in " ".join(question.table.rows[node["row_index"] - skipped]) for level in levels)
            pending += [(child, levels) for child in node["children"]]


def test_hitab_answer_cells_are_the_ones_that_upstream_links():
    compared = 0
    for question, record in zip(read("hitab"), records("hitab/data/test_samples.jsonl"), strict=True):
        # Upstream corrected some answers and left their links on the old cell.
        if not is_correct(question, [str(item) for item in record["answer"]]):
            continue
        linked = record["linked_cells"]["quantity_link"].get("[ANSWER]", {})
        if question.answer_cell and record["aggregation"] == ["none"] and len(linked) == 1:
            raw = json.loads((SAMPLES / f"hitab/data/tables/raw/{record['table_id']}.json").read_bytes())
            row, column = ast.literal_eval(*linked)
            expected = (
                row - raw["top_header_rows_num"] + 1,
                max(column - raw["left_header_columns_num"] + 1, 0),
            )
            assert question.answer_cell == expected
            compared += 1
    assert compared >= 25


def test_every_aitqa_answer_is_in_its_table():
    for question in read("aitqa"):
        cells = [cell for row in (question.table.header, *question.table.rows) for cell in row]
        assert any(question.answers[0] in (cell, *cell.split(" / ")) for cell in cells)
