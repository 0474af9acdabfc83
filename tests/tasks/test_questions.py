from dataclasses import replace

import numpy as np
import pytest
import tiny
from support.questions import FACT, OPEN, SUM, TABLE

import cellmech as cm
from cellmech.tables.formats import FORMATS, render
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.questions import SEGMENTS, pose, segment_of_tokens
from cellmech.tasks.responses import reasoning_ended
from cellmech.tasks.tokens import Encoder

LIST = Question("list", "wtq", "Who took part?", ("China", "Japan"), TABLE)


@pytest.mark.parametrize(
    ("question", "reasoning", "response", "outcome", "said"),
    [
        (OPEN, False, " China\nor Japan", "right", "China"),
        (OPEN, False, "\n**China**.", "right", "**China**."),
        (OPEN, False, " The answer is China.", "right", "China."),
        (OPEN, False, " Japan\nThe answer is China", "wrong", "Japan"),
        (OPEN, False, " \n", "no final answer", ""),
        (OPEN, False, " |", "no final answer", ""),
        (LIST, False, " Japan | China", "right", "Japan | China"),
        (LIST, False, " Japan", "wrong", "Japan"),
        (FACT, False, " True, it did.", "right", "True"),
        (OPEN, True, " So.\nAnswer: The nation is China.", "in a sentence", "The nation is China."),
        (OPEN, True, " So.\nAnswer: The nation is Japan.", "wrong", "The nation is Japan."),
        (FACT, False, " false", "wrong", "false"),
        (FACT, False, " The statement is true", "right", "true"),
        (FACT, False, " That is not true", "wrong", "not true"),
        (FACT, False, " That isn't true", "wrong", "isn't true"),
        (FACT, True, " So.\nAnswer: <true or false>", "no final answer", ""),
        (FACT, True, " So.\nAnswer: **False**, as row 2 shows.", "wrong", "False"),
        (FACT, False, " China won", "no final answer", ""),
        (OPEN, True, " To find the answer:\n1. Look.\nAnswer: China\n", "right", "China"),
        (OPEN, True, " Not Japan.\n**Final Answer:** China\n", "right", "China"),
        (OPEN, True, " The answer is in row 1.\nSo the answer is China.", "right", "China."),
        (OPEN, True, " China has the most.", "no final answer", ""),
        (SUM, True, " 1000 + 18\n#### $1,018.", "right", "1,018"),
        (SUM, True, " It is 1018.", "no final answer", ""),
    ],
)
def test_the_final_answer_is_read_by_one_rule(question, reasoning, response, outcome, said):
    answer = pose(question, reasoning=reasoning).read(response)
    assert (answer.outcome, response[slice(*answer.span)]) == (outcome, said)


@pytest.mark.parametrize(("format", "said"), [("html", "AT&amp;T\\|x"), ("markdown", "AT&T\\|x")])
def test_a_cell_copied_with_its_escapes_is_right(format, said):
    assert pose(Question("q", "generated", "?", ("AT&T|x",), OPEN.table), format).read(said).outcome == "right"


@pytest.mark.parametrize("format", FORMATS)
def test_quotes_and_backslashes_copied_from_any_format_are_right(format):
    text = 'the "A" \\ side'
    written = render(cm.Table(("song", "year"), ((text, "1"),)), format)
    copied = written[slice(*written.spans["cell", 0, 0])]
    assert pose(Question("q", "generated", "?", (text,), TABLE), format).read(copied).items == (text,)


def test_a_count_that_equals_a_cell_is_no_lookup():
    counted = Question("count", "wtq", "How many races did Japan enter?", ("7",), TABLE)
    assert counted.answer_cell is None and replace(counted, question="What is Japan's gold?").answer_cell == (1, 1)


def test_arithmetic_ends_only_at_its_own_marker():
    assert not reasoning_ended("Answer: 18\n", arithmetic=True) and reasoning_ended("#### 18\n", arithmetic=True)


def test_an_unfinished_answer_is_cut_off_even_if_it_looks_right():
    assert pose(OPEN).read(" China", finished=False).outcome == "cut off"
    texts = ("So.\n", "So.\nAnswer:\n", "Answer: Chi", "Answer:\nChina\n", "#### 1. Find the row\n")
    assert [reasoning_ended(text) for text in texts] == [False, False, False, True, False]
    assert not reasoning_ended("#### 10", arithmetic=True)


@pytest.mark.parametrize("style", ["byte-level", "sentencepiece"])
@pytest.mark.parametrize("form", ["markdown", "html", "csv", "json"])
def test_each_token_lies_in_the_segment_that_holds_its_text(style, form):
    hostile = replace(OPEN, table=replace(TABLE, title="Medals <|end|>"))
    encoder = Encoder(tiny.tokenizer(style))
    tokens = encoder.encode(pose(hostile, form).prompt)
    segment = segment_of_tokens(tokens)
    text = {name: encoder.decode(np.array(tokens.ids)[segment == at]) for at, name in enumerate(SEGMENTS)}
    words = {"system": "careful", "table": "Japan", "question": "Who won", "template": "assistant\n"}
    for name, word in words.items():
        assert [other for other in SEGMENTS if word in text[other].replace("▁", " ")][-1] == name
    assert tokens.ids.count(1) == 2, "only the template ends a turn"


@pytest.mark.parametrize(
    ("response", "reasoning", "outcome"),
    [
        (" False. According to the table, it", False, "right"),
        (" **True**, since the", False, "wrong"),
        (" False starts are listed in", False, "cut off"),
        (" False. Or so it seems, but", True, "cut off"),
    ],
)
def test_a_direct_verdict_stands_when_only_its_explanation_is_cut_off(response, reasoning, outcome):
    statement = Question("s", "tabfact", "a is 2", ("0",), cm.Table(("name", "x"), (("a", "1"),)))
    assert pose(statement, reasoning=reasoning).read(response, finished=False).outcome == outcome
