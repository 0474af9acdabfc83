"""Choosing a benchmark's reader, and sampling its questions."""

import hashlib
from pathlib import Path

from cellmech.arguments import whole_number
from cellmech.errors import InputError
from cellmech.files import as_path
from cellmech.tasks.benchmarks.aitqa import read_aitqa
from cellmech.tasks.benchmarks.gsm8k import read_gsm8k
from cellmech.tasks.benchmarks.hitab import read_hitab
from cellmech.tasks.benchmarks.question import Question
from cellmech.tasks.benchmarks.tabfact import read_tabfact
from cellmech.tasks.benchmarks.wtq import read_wtq

_READERS = {
    "wtq": read_wtq,
    "hitab": read_hitab,
    "aitqa": read_aitqa,
    "tabfact": read_tabfact,
    "gsm8k": read_gsm8k,
}
BENCHMARKS = tuple(_READERS)


def read_benchmark(name: str, folder: str | Path, n: int | None = None, seed: int = 0) -> list[Question]:
    """Reads the test questions of a benchmark from the root folder of its upstream repository.

    Without `n`, all of them in file order. With it, the first `n` of a seeded shuffle, so that a smaller sample is the
    start of a larger one.
    """
    if name not in _READERS:
        raise InputError(f"Unknown benchmark {name!r}. Choose from {', '.join(BENCHMARKS)}.")
    n, seed = None if n is None else whole_number("n", n), whole_number("seed", seed)
    if n is not None and n < 1:
        raise InputError(f"Cannot sample {n} questions. Ask for at least 1.")
    questions = _READERS[name](as_path(folder))
    if n is None:
        return questions
    # A hash, because random.shuffle may give another order in another version of Python.
    return sorted(questions, key=lambda item: hashlib.sha256(f"{seed}:{item.id}".encode()).digest())[:n]
