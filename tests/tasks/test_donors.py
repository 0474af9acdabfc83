from dataclasses import replace

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import cellmech as cm
from cellmech.errors import Excluded
from cellmech.tasks.donors import design_trials
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Encoder


def text(example, cell):
    return example.table.rows[cell[0]][cell[1]]


def values(example):
    return [value for row in example.table.rows for value in row]


def names(example):
    row, column = example.cell
    return {"row": example.table.row_headers[row], "column": example.table.header[column]}


def lookup(header, rows, cell=(0, 1), **options):
    return Lookup("own", cm.Table(header.split(), [row.split() for row in rows], **options), cell[:1], cell[1:])


@pytest.fixture(scope="module")
def encoder():
    return Encoder(tiny.tokenizer())


@given(
    seed=st.integers(0, 1000),
    axis=st.sampled_from(["row", "column"]),
    form=st.sampled_from(["markdown", "pipes", "csv", "html", "json"]),
    style=st.sampled_from(["byte-level", "sentencepiece"]),
    chat=st.booleans(),
)
def test_each_account_predicts_its_own_cell(seed, axis, form, style, chat):
    encoder = Encoder(tiny.tokenizer(style))
    (example,) = cm.generate(1, (4, 6), (5, 7), seed, format=form, chat=chat)
    design = design_trials(encoder, example, axis)
    cells, recipient, donor = design.cells, design.main.recipient.example, design.main.donor.example
    other = {"row": "column", "column": "row"}[axis]
    assert recipient.table == example.table and recipient.cell == cells.unchanged and len(set(cells)) == 4
    assert donor.cell == cells.position
    assert names(donor) == names(recipient.asking(*cells.name)) and names(donor)[other] == names(recipient)[other]
    assert donor.answers == (text(recipient, cells.answer),)
    assert sorted(values(donor)) == sorted(values(recipient))
    ids = design.main.recipient.tokens.ids
    for outcome, cell in cells._asdict().items():
        said = encoder.encode(recipient.prompt, f" {text(recipient, cell)}").ids
        assert said[: len(ids)] == ids and design.main.outcomes[said[len(ids)]] == outcome
    assert donor.answers[0] not in values(design.controls["absent"].recipient.example)


@pytest.mark.parametrize("axis", ["row", "column"])
def test_the_donor_keeps_each_value_under_its_own_header(encoder, axis):
    def columns(example):
        return {name: {row[at] for row in example.table.rows} for at, name in enumerate(example.table.header)}

    table = ["Ada red cat Oslo", "Bo blue dog Lima", "Cy green ox Paris", "Di pink hen Tokyo"]
    example = lookup("who color pet city", table)
    assert columns(design_trials(encoder, example, axis).main.donor.example) == columns(example)


@pytest.mark.parametrize("columns", [4, 6])
def test_moving_the_values_parts_the_header_from_their_kind(encoder, columns):
    for example in cm.generate(6, 4, columns):
        design = design_trials(encoder, example, "column")
        trial, (row, column) = design.controls["moved"], design.cells.name
        moved, ids = trial.recipient.example, trial.recipient.tokens.ids

        def outcome(value, moved=moved, ids=ids, trial=trial):
            return trial.outcomes[encoder.encode(moved.prompt, f" {value}").ids[len(ids)]]

        assert moved.table.header == example.table.header and moved.answers == design.main.recipient.example.answers
        assert names(trial.donor.example)["column"] == example.table.header[column]
        assert outcome(text(moved, (row, column))) == "name" and outcome(text(example, (row, column))) == "meaning"
        assert outcome(text(moved, trial.donor.example.cell)) in ("position", "unchanged")


def test_tokens_with_which_all_values_begin_are_appended(encoder):
    example = lookup("who a b c", ["Ada $~a $~b $~c", "Bo $~d $~e $~f"])
    trial = design_trials(encoder, example, "column").main
    for posed in (trial.recipient, trial.donor):
        assert encoder.decode(posed.tokens.ids).endswith("Answer: $~")
        assert encoder.decode([posed.tokens.ids[at] for at in posed.last]) == ": $~"
    assert sorted(encoder.decode([token]) for token in trial.outcomes) == list("abcdef")


def test_the_key_column_may_stand_anywhere_and_the_question_first(encoder):
    example = lookup("color who pet city", ["red Ada cat Oslo", "blue Bo dog Lima"], (1, 0), key=1)
    design = design_trials(encoder, replace(example, question_first=True), "column")
    posed = design.main.recipient
    assert {cell[1] for cell in design.cells} == {0, 2, 3}
    assert posed.tokens.piece(posed.question).strip() == "color for Bo?"


def test_a_target_that_is_not_unique_gives_way_to_another(encoder):
    example = lookup("who color pet city", ["Ada red red Oslo", "Bo blue dog Lima", "Cy green ox Paris"])
    assert design_trials(encoder, example, "column").cells.unchanged[0] in (1, 2)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (["Ada red cat Oslo"], "no room for four distinct cells"),
        (["Ada red cat cat", "Bo blue dog dog"], "no room for four distinct cells"),
        (["Ada ~a ~b red", "Bo ~c ~d blue"], "told apart by their tokens"),
    ],
)
def test_a_table_without_four_cells_is_excluded(encoder, rows, reason):
    with pytest.raises(Excluded, match=reason):
        design_trials(encoder, lookup("who a b c", rows), "column")
