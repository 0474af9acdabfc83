"""CLK's analyses as steps of a study."""

from collections import defaultdict
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from cellmech.analyses.questions.attention import follow_attention, measure_attention, rank_table_heads
from cellmech.analyses.questions.attention_answers import match_attention
from cellmech.analyses.questions.depth import measure_depth
from cellmech.analyses.questions.experts import find_experts, reroute_experts
from cellmech.analyses.questions.input_design import compare_formats, compare_reasoning
from cellmech.analyses.questions.masking import mask_table
from cellmech.analyses.questions.retrieval import compare_retrieval_heads, rank_retrieval_heads
from cellmech.hashing import fraction
from cellmech.results.experts import most_used
from cellmech.results.result import Ranking, Result
from cellmech.results.statistics import thirds
from cellmech.study.settings import PRESETS, Settings
from cellmech.study.step import Context, Step
from cellmech.tasks.benchmarks import Question, read_benchmark
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.questions import LIMITS, Limits, Questions, pose
from cellmech.tasks.splits import CHOOSING, split

QUICK_LIMITS = Limits(answer=32, reasoning=160)
# A quick look runs the costly variants on this share of the questions, but on no fewer than this many.
THINNED_SHARE, FEWEST_THINNED = 0.4, 12
# The case that is drawn is the first whose table has at most this many cells, so that it can be read.
CASE_CELLS = 60


def limits(settings: Settings) -> Limits:
    return QUICK_LIMITS if settings.quick else LIMITS


def benchmark_sample(settings: Settings, maths: bool) -> list[Question]:
    chosen = [(name, folder) for name, folder in settings.benchmarks if (name == "gsm8k") == maths]
    return [
        question
        for name, folder in chosen
        for question in read_benchmark(name, folder, settings.questions, settings.seed)
    ]


def table_questions(context: Context) -> Questions:
    settings = context.settings
    lookups = context.examples[: settings.questions] if settings.files else context.generate(n=settings.questions)
    return benchmark_sample(settings, maths=False) or lookups


def _thins(settings: Settings) -> bool:
    """Whoever asks for more questions than the quick preset's own gets them all, in every analysis."""
    return settings.quick and settings.questions <= PRESETS["quick"].questions


def thinned_size(count: int, settings: Settings) -> int:
    return min(count, max(FEWEST_THINNED, round(THINNED_SHARE * count))) if _thins(settings) else count


def thinned(questions: Questions, settings: Settings, of: int | None = None) -> Questions:
    """In the quick preset, a seeded sample that takes from each benchmark in turn. `of` is the number of
    questions that the share refers to, where these are only some of them.
    """
    if not _thins(settings):
        return questions
    by_source: dict[str, list[Question | Lookup]] = defaultdict(list)
    for question in sorted(questions, key=lambda one: fraction("thinned", settings.seed, one.id)):
        by_source[getattr(question, "source", "generated")].append(question)
    turns = zip_longest(*(by_source[source] for source in sorted(by_source)))
    size = thinned_size(of or len(questions), settings)
    return [question for turn in turns for question in turn if question][:size]


def _asking(context: Context) -> dict[str, Any]:
    return {"format": context.settings.format, "limits": limits(context.settings)}


def _on_all(analysis: Callable[..., Result]) -> Callable[[Context], Result]:
    return lambda context: analysis(context.model, table_questions(context), **_asking(context))


def needle_sizes(settings: Settings) -> tuple[int, int]:
    """How many needles, and how many sentences around each."""
    return (max(16, settings.questions), 25) if settings.quick else (min(200, settings.questions), 100)


def _retrieval(context: Context) -> Result:
    needles, sentences = needle_sizes(context.settings)
    return rank_retrieval_heads(context.model, needles, sentences=sentences, seed=context.settings.seed)


def _retrieval_overlap(context: Context) -> Result:
    names = {"retrieval": "retrieval-heads", "table heads": "table-heads"}
    found = {label: context.results[name] for label, name in names.items()}
    results = found | {"mover heads": context.optional("mover-heads")}
    rankings = {label: result for label, result in results.items() if isinstance(result, Ranking)}
    return compare_retrieval_heads(rankings.pop("retrieval"), rankings)


def _case(context: Context) -> Result:
    used = set(context.results["attention-dynamics"].data["example"].to_numpy())

    def unsuitable(question: Question | Lookup) -> tuple[bool, bool]:
        cells = np.prod(question.table.shape) if question.table else 0
        return bool(cells > CASE_CELLS), pose(question).cell is None

    question = min((one for one in table_questions(context) if one.id in used), key=unsuitable)
    return follow_attention(context.model, question, **_asking(context))


def _depth(context: Context) -> Result:
    maths = benchmark_sample(context.settings, maths=True)
    return measure_depth(context.model, table_questions(context), maths, reasoning=bool(maths), **_asking(context))


def _experts(context: Context) -> Result:
    return find_experts(
        context.model, table_questions(context), benchmark_sample(context.settings, True), **_asking(context)
    )


def _formats(context: Context) -> Result:
    settings = context.settings
    questions = thinned(table_questions(context), settings)
    return compare_formats(context.model, questions, seed=settings.seed, limits=limits(settings))


def _masking(context: Context) -> Result:
    return mask_table(context.model, thinned(table_questions(context), context.settings), **_asking(context))


def _rerouting(context: Context) -> Result:
    """The middle layers' table experts are chosen on some tables, and avoided on the others."""
    settings, found, questions = context.settings, context.results["table-experts"], table_questions(context)
    choosing, testing = split([pose(question) for question in questions], CHOOSING)
    share = found.data["share_by_example"].sel(task="tables", layer=thirds(found.data["layer"])[1])
    share = share.isel(example=share["table"].isin([one.table_id for one in choosing]))
    used = most_used(share.mean("example"), found.settings["count"])
    experts = {int(row["layer"]): np.flatnonzero(row).tolist() for row in used}
    held_out = {one.question.id for one in testing}
    tested = thinned([one for one in questions if one.id in held_out], settings, of=len(questions))
    controls = 2 if settings.quick else 5
    return reroute_experts(context.model, tested, experts, controls=controls, seed=settings.seed, **_asking(context))


def _note(settings: Settings) -> str:
    names = [name for name, _ in settings.benchmarks if name != "gsm8k"]
    tables = "excerpts of your tables" if settings.files else "generated tables"
    count = min(settings.questions, settings.tables) if settings.files else settings.questions
    source = (
        f"On up to {settings.questions} questions from each of {', '.join(names)}."
        if names
        else f"No table benchmark was given, so this ran on {count} {tables}."
    )
    answer, reasoning = limits(settings)
    return f"{source} Answers may take {answer} tokens, or {reasoning} with reasoning."


def _maths_note(settings: Settings) -> str:
    missing = "gsm8k" not in dict(settings.benchmarks)
    return _note(settings) + " GSM8K was not given, so there is no maths to compare with." * missing


def _thinned_note(settings: Settings) -> str:
    thinning = f" The quick preset takes a seeded {THINNED_SHARE:.0%} of them, but at least {FEWEST_THINNED}."
    return _note(settings) + thinning * _thins(settings)


def _rerouting_note(settings: Settings) -> str:
    return _thinned_note(settings) + " Only tables on which the experts were not chosen are tested."


STEPS = [
    Step("retrieval-heads", "Which heads copy from prose?", _retrieval),
    # Its two styles share each table's prefix, and the next seven steps read its direct runs for nothing.
    Step(
        "chain-of-thought",
        "Does reasoning draw attention to the table?",
        _on_all(compare_reasoning),
        note=_note,
    ),
    Step("attention-dynamics", "Where does attention go?", _on_all(measure_attention), note=_note),
    Step("attention-case", "One question, layer by layer", _case, ("attention-dynamics",), _note),
    Step("attention-answers", "Does attention predict the answer?", _on_all(match_attention), note=_note),
    Step("table-heads", "Which heads carry the table?", _on_all(rank_table_heads), note=_note),
    Step(
        "retrieval-overlap",
        "Do retrieval heads read the table?",
        _retrieval_overlap,
        ("retrieval-heads", "table-heads", "mover-heads"),
        _note,
    ),
    Step("effective-depth", "When is the prediction settled?", _depth, note=_maths_note),
    Step("table-experts", "Which experts read tables?", _experts, note=_maths_note),
    Step("table-formats", "Markdown against HTML", _formats, note=_thinned_note),
    Step("expert-rerouting", "Are the table experts needed?", _rerouting, ("table-experts",), _rerouting_note),
    Step("table-masking", "Which layers need to see the table?", _masking, note=_thinned_note),
]
