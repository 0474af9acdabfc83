"""Templates, demonstrations and transposed tables, and the keys of their records."""

import html
from dataclasses import replace

import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.own_task import COLUMNS, RECORDS, SHOWN, TEMPLATE, records

import cellmech as cm
from cellmech.analyses.mapping import Analysis
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.engine.runner import Runner
from cellmech.errors import InputError
from cellmech.hashing import digest
from cellmech.results.records import RecordStore
from cellmech.tasks.counterfactuals import make_pair
from cellmech.tasks.donors import design_trials
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.questions import pose
from cellmech.tasks.regions import map_regions

TABLE = cm.Table(["name", "color", "city"], [["Ann", "red", "Rome"], ["Bob", "blue", "Oslo"]])
LOOKUP = Lookup("x", TABLE, (0,), (2,))


def test_a_whole_prompt_of_ones_own():
    lookup = replace(LOOKUP, template=TEMPLATE, format=COLUMNS, demonstration=SHOWN).turned()
    assert lookup.prompt == (
        "Table:\nship, port, cargo\nAurora, Bergen, salt\nPetrel, Cadiz, wool\n"
        "Question: What is Petrel's port?\nAnswer: Cadiz\n\n"
        "Table:\nname, color, city\nAnn, red, Rome\nBob, blue, Oslo\n"
        "Question: What is Ann's city?\nAnswer:"
    )
    assert [lookup.prompt.part(label) for label in (("row", 1), ("column", 1), ("cell", 1, 1))] == [
        "city",
        "Ann",
        "Rome",
    ]


def test_a_text_stands_as_it_is_and_an_empty_one_is_no_demonstration(llama):
    bare = replace(LOOKUP, demonstration="").prompt
    assert bare.startswith("Table:\n| name | color") and bare.count("Question:") == 1
    told = replace(LOOKUP, demonstration="Be {brief}<|end|>.\n").prompt
    assert told == f"Be {{brief}}<|end|>.\n\n{bare}"
    assert llama.tokenizer.convert_tokens_to_ids("<|end|>") not in oracle.encoder(llama).encode(told).ids


@given(st.integers(0, 10**6), st.sampled_from(["single", "multi-row", "multi-column"]), st.booleans())
def test_no_part_of_ones_own_changes_what_is_asked(seed, task, transposed):
    own = {"templates": [TEMPLATE, "{{{column}}} of {row}"], "demonstration": SHOWN, "format": RECORDS}
    (plain,), (mine,) = cm.generate(1, 3, 5, seed, task=task), cm.generate(1, 3, 5, seed, task=task, **own)
    (turned,) = cm.generate(1, 3, 5, seed, task=task, transposed=transposed)
    assert (mine.answers, mine.table_id) == (turned.answers, turned.table_id) == (plain.answers, plain.table_id)
    assert turned.question == plain.question and mine.question.startswith(("What is ", "{"))
    assert (
        turned.prompt.part("demonstration").split("Question")[1]
        == plain.prompt.part("demonstration").split("Question")[1]
    )
    assert all(turned.question.part(("row", row)) == turned.table.row_headers[row] for row in turned.rows)


def test_lookups_drawn_from_a_table_take_the_same_parts():
    options = {"templates": TEMPLATE, "demonstration": "", "format": COLUMNS, "transposed": True}
    (lookup,) = cm.draw_lookups(TABLE, 1, 2, 3, **options)
    assert lookup.prompt.startswith("Table:\nname, color, city\nAnn, red") and "'s " in lookup.question


@pytest.mark.parametrize(
    "template",
    ["{column}?", "{row} {row} {column}", "{row} {column} {table}", "{row} {column} {", "{row!r} {column}", 3],
)
def test_a_template_needs_each_place_once(template):
    with pytest.raises(InputError, match="template"):
        cm.generate(1, templates=[TEMPLATE, template])


def test_a_demonstration_that_cannot_show_the_task_is_refused():
    with pytest.raises(InputError, match="at least 2 x 2; got 1 x 3"):
        cm.generate(1, task="multi-row", demonstration=cm.Table(SHOWN.header, SHOWN.rows[:1]))
    with pytest.raises(InputError, match="Table or a text"):
        cm.generate(1, demonstration=["one", "two"])


def test_a_repeated_header_has_all_its_tokens_and_its_region_is_the_copy_beside_the_cell(llama):
    lookup = Lookup("x", TABLE, (1,), (2,), TEMPLATE, RECORDS)
    encoded = make_pair(lookup, (0, 2), "swap").encode(oracle.encoder(llama))
    tokens, (first, second) = encoded.clean, encoded.clean.copies(("cell", -1, 2))
    assert (
        tokens.piece(first) == tokens.piece(second) == " city" and tokens.positions(("cell", -1, 2)) == first + second
    )
    regions = map_regions(tokens, lookup, (1, 1), "column")
    assert list(regions[4]) == second and regions[6].stop < regions[2].start < regions[8].start < regions[4].start
    assert sorted(at for span in regions.values() for at in span) == list(range(max(regions[15]) + 1))
    assert encoded.region_names()[5] == "second stretch of table"


def test_a_donor_keeps_to_the_kind_of_value_and_to_the_first_name_when_a_table_is_turned(llama):
    for example in cm.generate(4, 6, 5, templates=TEMPLATE, transposed=True):
        design = design_trials(oracle.encoder(llama), example, "column")
        recipient = design.main.recipient
        assert design.cells.answer[0] == design.cells.name[0]
        assert (
            recipient.tokens.piece(recipient.question)
            .lstrip()
            .startswith(recipient.example.table.header[design.cells.unchanged[1]])
        )
    (upright,) = cm.generate(1, 6, 5, templates=TEMPLATE)
    recipient = design_trials(oracle.encoder(llama), upright, "column").main.recipient
    assert "'s" in recipient.tokens.piece(recipient.question)


def test_an_answer_may_copy_the_formats_escapes():
    lookup = Lookup("x", cm.Table(["k", "a"], [["x", "R&D"]]), (0,), (1,))
    assert pose(lookup, records(escape=html.escape)).read("R&amp;D").outcome == "right"
    assert pose(lookup, RECORDS).read("R&amp;D").outcome == "wrong"


def test_the_built_in_task_keeps_the_keys_of_its_records():
    (example,) = cm.generate(1, seed=3)
    fields = [example.id, example.table, example.rows, example.columns, example.template, "markdown", False, False]
    assert digest(example) == digest(fields)
    posed = pose(example)
    assert digest(posed) == digest([posed.question, "markdown", False, 64, example.cell])


def test_no_two_tasks_share_a_stored_record_or_a_fit(llama, tmp_path):
    def unlike_only_here(between):
        def write(table, out):
            records(between=between if table == TABLE else "; ").write(table, out)

        return cm.Format("records", write)

    formats = RECORDS, records(between=", "), unlike_only_here(" / "), unlike_only_here(" - ")
    assert formats[0].digest == formats[3].digest
    tasks = [LOOKUP, LOOKUP.turned(), *(replace(LOOKUP, format=format) for format in formats)]
    tasks += [replace(LOOKUP, template=template) for template in (TEMPLATE, f"{TEMPLATE}!")]
    tasks += [replace(LOOKUP, demonstration=shown) for shown in (SHOWN, "", "Look.")]
    tasks += [pose(LOOKUP, format) for format in formats]

    def stored(item, value):
        analysis = Analysis(llama, "own")
        mapped = analysis.map([item], lambda item: "x", lambda batch: [{"value": value}]).rows[0]
        fitted = analysis.fit([item], lambda item: "x", lambda batch: None, lambda: {"value": value})
        return int(mapped["value"]), int(fitted["value"])

    with working_in(Workspace(Runner(llama), RecordStore(tmp_path))):
        assert [stored(task, number) for number, task in enumerate(tasks)] == [(n, n) for n in range(len(tasks))]
        assert stored(replace(LOOKUP, format=records()), -1) == (2, 2)
