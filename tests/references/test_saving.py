"""A reference model loads by name, is the same each time, and keeps to its declared range."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cellmech as cm
from cellmech.engine.backends.models import checksum, describe, encoder_for
from cellmech.errors import Excluded
from cellmech.references.vocabulary import build_tokenizer
from cellmech.tables.table import Merge
from cellmech.tasks.prompt import Prompt

TOKENIZER = build_tokenizer()
(EXAMPLE,) = cm.generate(1, 20, 3)


def on_table(example_id, **changes):
    return replace(EXAMPLE.asking(0, 1), id=example_id, table=replace(EXAMPLE.table, **changes))


def test_a_name_gives_the_same_model_as_another_build(wired):
    model = cm.load_model("reference:naming", dtype="auto")
    assert next(model.parameters()).dtype == torch.float32
    assert checksum(model) == checksum(wired("naming")) != checksum(wired("meaning"))
    assert describe(model) == describe(wired("naming")) | {"name": "reference:naming"}
    assert encoder_for(model).lookup_range.rows == 20


def test_an_unknown_name_lists_the_three(command, tmp_path):
    status, _, errors = command("study", "--model", "reference:guessing", "--out", tmp_path / "run")
    assert status != 0
    assert errors[-1].endswith("Choose from reference:counting, reference:naming, reference:meaning.")


def test_half_precision_is_refused():
    with pytest.raises(cm.CellmechError, match="reference:counting works only in float32"):
        cm.load_model("reference:counting", dtype="bfloat16")


@given(st.text() | st.lists(st.sampled_from(["red", " red", "redd", " |", "\n", "<td>", " ", "é", ","])).map("".join))
def test_any_text_decodes_back_exactly(text):
    assert TOKENIZER.decode(TOKENIZER.encode(text, add_special_tokens=False).ids) == text


def test_lookups_beyond_the_range_are_excluded_and_counted(wired):
    rows = EXAMPLE.table.rows
    beyond = {
        "20 rows": on_table("20 rows", rows=[*rows, rows[0]]),
        "11 asked cells": replace(EXAMPLE, id="11 asked cells", rows=tuple(range(12))),
        "words": on_table("words", rows=[(rows[0][0], "3.50", rows[0][2]), *rows[1:]]),
        "table's words": on_table("table's words", header=("name", "color", "price")),
        "merged": replace(on_table("merged", merges=[Merge(1, 1, 2, 1)]), format="html"),
    }
    result = cm.measure_accuracy(wired("counting"), [EXAMPLE, *beyond.values()])
    assert result.data["accuracy"] == 1
    assert result.excluded.keys() == beyond.keys()
    assert all("beyond the model's range" in reason and cause in reason for cause, reason in result.excluded.items())


def test_another_task_is_beyond_the_range(wired):
    with pytest.raises(Excluded, match="only looks up cells"):
        encoder_for(wired("counting")).encode(Prompt("Question: 2 + 2?", {"question": (10, 16)}))


@pytest.mark.parametrize(
    ("declared", "message"), [({"columns": 2}, "range of 2 columns"), ({"width": 2}, "lookup_range cannot be read")]
)
def test_any_model_may_declare_a_range(folder_of, tmp_path, declared, message):
    file = Path(shutil.copytree(folder_of("llama"), tmp_path / "model"), "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"lookup_range": declared}))
    with pytest.raises(cm.CellmechError, match=message):
        cm.measure_accuracy(cm.load_model(file.parent), [EXAMPLE])
