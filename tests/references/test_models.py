"""The reference models answer as they are said to, in plain transformers and through the engine."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import cellmech as cm
from cellmech.references.models import REFERENCES, VARIANTS
from cellmech.study.settings import PRESETS
from cellmech.tables.formats import FORMATS
from cellmech.tasks.lookup import MOST_ASKED

TASKS = ("single", "multi-row", "multi-column")
QUICK = PRESETS["quick"]


@pytest.fixture(scope="module")
def answered_by(wired_folder):
    """Whether greedy decoding in plain transformers gives each example's answer, and then ends the line."""

    def answered(name, examples):
        tokenizer = AutoTokenizer.from_pretrained(wired_folder(name))
        model = AutoModelForCausalLM.from_pretrained(wired_folder(name))
        right = []
        for example in examples:
            start = len(tokenizer(example.prompt).input_ids)
            ids = torch.tensor(tokenizer(f"{example.prompt} {', '.join(example.answers)}\n").input_ids)
            with torch.no_grad():
                said = model(ids[None, :-1], logits_to_keep=len(ids) - start).logits[0].argmax(-1)
            right.append(torch.equal(said, ids[start:]))
        return right

    return answered


@pytest.mark.parametrize("name", [*REFERENCES, *VARIANTS])
def test_every_format_task_and_order_is_answered(answered_by, name):
    formats = ("markdown", "html") if name == "closing" else FORMATS
    kinds = [(form, task, first) for form in formats for task in TASKS for first in (False, True)]
    examples = [
        replace(cm.generate(1, (2, 6), (3, 9), seed, task=task, format=form)[0], question_first=first)
        for seed, (form, task, first) in enumerate(kinds)
    ]
    assert all(answered_by(name, examples))


@pytest.mark.parametrize("name", REFERENCES)
def test_the_far_corner_of_the_range_is_answered(answered_by, name):
    last = tuple(range(19, 19 - MOST_ASKED, -1))
    (largest,) = cm.generate(1, 20, 20)
    examples = [replace(largest, rows=last, format="html"), replace(largest, rows=(19,), columns=last)]
    assert all(answered_by(name, examples))


@pytest.mark.parametrize("name", REFERENCES)
def test_only_meaning_needs_typed_values(wired, name):
    groups = {kind: cm.generate(QUICK.tables, QUICK.rows, QUICK.columns, values=kind) for kind in ("typed", "mixed")}
    result = cm.measure_accuracy(wired(name), groups)
    typed, mixed = result.data["accuracy"].sel(group=["typed", "mixed"]).to_numpy()
    assert typed == 1
    assert mixed < 0.25 if name == "meaning" else mixed == 1
    assert result.provenance["engine"] == "packed"
    assert not result.excluded


def test_counting_follows_delimiters_and_not_positions(wired):
    accuracy = cm.inject_noise(wired("counting"), cm.generate(8, 4, 6)).data["accuracy"].to_series()
    assert accuracy.pop("delimiters before") == 0
    assert (accuracy == 1).all()


def test_random_weights_answer_nothing(answered_by):
    assert not any(answered_by("random", cm.generate(8, 4, 4)))
