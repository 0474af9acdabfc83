"""The questions on which a study runs the second paper's analyses, and how the quick preset thins them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest

from cellmech.hashing import fraction
from cellmech.study.context import Context
from cellmech.study.settings import PRESETS, Settings
from cellmech.tasks.benchmarks import Question, read_benchmark
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.questions import LIMITS, Limits, Posed, Questions, pose
from cellmech.tasks.splits import CHOOSING, Rule, split

QUICK_LIMITS = Limits(answer=32, reasoning=160)
# A quick look runs the costly variants on this share of the questions, but on no fewer than this many.
THINNED_SHARE, FEWEST_THINNED = 0.4, 12


def limits(settings: Settings) -> Limits:
    return QUICK_LIMITS if settings.quick else LIMITS


def benchmark_sample(settings: Settings, maths: bool) -> list[Question]:
    """Reads the sampled questions of the maths benchmark, or else those of all the table benchmarks."""
    questions: list[Question] = []
    for name, folder in settings.benchmarks:
        if (name == "gsm8k") == maths:
            questions += read_benchmark(name, folder, settings.questions, settings.seed)
    return questions


def table_questions(context: Context) -> Questions:
    """Returns the benchmarks' questions about tables, or lookups where no such benchmark was given."""
    return benchmark_sample(context.settings, maths=False) or context.first_examples(context.settings.questions)


def _in_turn(questions: Iterable[Question | Lookup]) -> list[Question | Lookup]:
    """Reorders questions so that each benchmark gives its next in turn."""
    by_source: dict[str, list[Question | Lookup]] = defaultdict(list)
    for question in questions:
        by_source[getattr(question, "source", "generated")].append(question)
    turns = zip_longest(*(by_source[source] for source in sorted(by_source)))
    return [question for turn in turns for question in turn if question]


def split_questions(questions: Questions, rule: Rule) -> tuple[list[Posed], list[Posed]]:
    """Divides questions into those that choose and those that test. Each keeps its side when more are sampled."""
    return split([pose(question) for question in _in_turn(questions)], CHOOSING, rule=rule)


def thins(settings: Settings) -> bool:
    """Says whether the questions are thinned. Whoever asks for more than the quick preset's own gets them all."""
    return settings.quick and settings.questions <= PRESETS["quick"].questions


def thinned_size(count: int, settings: Settings) -> int:
    if not thins(settings):
        return count
    return min(count, max(FEWEST_THINNED, round(THINNED_SHARE * count)))


def thinned(questions: Questions, settings: Settings, of: int | None = None) -> Questions:
    """Takes a seeded sample from each benchmark in turn, if these settings thin the questions.

    `of` is the number of questions that the share refers to, where these are only some of them.
    """
    if not thins(settings):
        return questions
    shuffled = sorted(questions, key=lambda one: fraction("thinned", settings.seed, one.id))
    return _in_turn(shuffled)[: thinned_size(of or len(questions), settings)]
