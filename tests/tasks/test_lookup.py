import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellmech as cm
from cellmech.cli import main
from cellmech.tables.generator import pool
from cellmech.tasks.lookup import _DEMONSTRATION
from cellmech.tasks.templates import TEMPLATES

BENCHMARK = Path(__file__).parents[2] / "data" / "benchmark.jsonl"


def test_the_shipped_benchmark_is_what_the_command_writes(tmp_path):
    assert main(["generate", "--tables", "500", "--seed", "0", "--out", str(tmp_path / "b.jsonl")]) == 0
    lines = (tmp_path / "b.jsonl").read_text().splitlines()
    assert lines == BENCHMARK.read_text().splitlines()
    tables = [json.loads(line)["table"] for line in lines]
    assert {len(table["rows"]) for table in tables} == {len(table["header"]) for table in tables} == set(range(4, 21))
    assert {table["header"][0] for table in tables} == {"name", "role", "id"}


@given(st.integers(0, 10**9), st.integers(1, 5))
def test_an_example_depends_only_on_seed_and_index(seed, n):
    assert cm.generate(n + 2, seed=seed)[:n] == cm.generate(n, seed=seed)
    assert cm.generate(1, seed=seed)[0].table != cm.generate(1, seed=seed + 1)[0].table


@given(st.integers(0, 10**9))
def test_typed_values_fit_their_column_and_mixed_ones_do_not(seed):
    (typed,), (mixed,) = (cm.generate(1, seed=seed, values=values) for values in ("typed", "mixed"))

    def fitting(table):
        return [row[c] in pool()["categories"][table.header[c]] for row in table.rows for c in table.value_columns]

    assert all(fitting(typed.table)) and sum(fitting(mixed.table)) < len(fitting(mixed.table)) / 2
    assert (typed.table.header, typed.question) == (mixed.table.header, mixed.question)
    for example in (typed, mixed):
        cells = [cell for row in example.table.rows for cell in row]
        assert len(set(cells)) == len(cells)


@pytest.mark.parametrize("task", ["multi-row", "multi-column"])
def test_multi_cell_questions_ask_for_2_to_11_cells_of_the_same_tables(task):
    several, single = cm.generate(200, task=task), cm.generate(200)
    assert [e.table for e in several] == [e.table for e in single]
    assert {len(e.answers) for e in several} == set(range(2, 12))
    assert all(e.task == task and len(set(e.cells)) == len(e.cells) for e in several)
    assert ", " in several[0].prompt.part("demonstration").rpartition("Answer:")[2]


def test_every_template_is_used_and_names_the_column_first():
    examples = cm.generate(40)
    assert {example.template for example in examples} == set(range(len(TEMPLATES)))
    assert all(e.prompt.spans["column", e.cell[1]] < e.prompt.spans["row", e.cell[0]] for e in examples)


def test_the_demonstration_gives_no_answer_away():
    words = {word.lower() for group in pool().values() if isinstance(group, dict) for v in group.values() for word in v}
    assert not words & {cell.lower() for row in _DEMONSTRATION.rows for cell in row}


@pytest.mark.parametrize("bad", [{"n": 0}, {"rows": (4, 21)}, {"columns": (6, 5)}, {"values": "odd"}, {"format": "x"}])
def test_bad_arguments_are_refused(bad):
    with pytest.raises(cm.CellmechError):
        cm.generate(**bad)


def test_lookups_drawn_from_a_real_table_avoid_repeats_and_blanks():
    table = cm.Table(["k", "a", "b"], [["x", "1", ""], ["y", "1", "two words"], ["z", "3", "4"], ["z", "5", "6"]])
    lookups = cm.draw_lookups([table], n=3, rows=4, columns=3)
    assert [example.answers for example in lookups] == [("two words",)]
    assert list(lookups.excluded.values()) == ["every cell was asked already"] * 2
    with pytest.raises(cm.CellmechError, match="no cell is unique"):
        cm.draw_lookups([cm.Table(["k", "a"], [["x", ""], ["y", ""]])])
