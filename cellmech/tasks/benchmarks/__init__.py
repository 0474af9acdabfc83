"""Public benchmarks, read from their upstream layouts and scored by their own rules."""

from cellmech.tasks.benchmarks.question import Question, is_correct
from cellmech.tasks.benchmarks.reading import BENCHMARKS, read_benchmark
from cellmech.tasks.benchmarks.scoring import gsm8k_answer

__all__ = ["BENCHMARKS", "Question", "gsm8k_answer", "is_correct", "read_benchmark"]
