"""GSM8K: arithmetic word problems, with no table."""

import re
from pathlib import Path

from cellmech.tasks.benchmarks.files import read_jsonl
from cellmech.tasks.benchmarks.question import Question
from cellmech.tasks.benchmarks.scoring import gsm8k_answer


def read_gsm8k(folder: Path) -> list[Question]:
    questions = []
    for position, record in enumerate(read_jsonl(folder / "grade_school_math/data/test.jsonl")):
        answer = gsm8k_answer(record.text("answer"))
        if answer is None or not re.fullmatch(r"-?\d+", answer):
            raise record.error("answer", "a solution that ends with '#### ' and an integer")
        questions.append(Question(f"gsm8k-{position}", "gsm8k", record.text("question"), (answer,)))
    return questions
