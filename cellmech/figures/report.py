"""The report of one study, or of several side by side."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from cellmech.claims.checks import UnmetError
from cellmech.claims.registry import PAPERS, judge_all
from cellmech.claims.rejudging import Judge
from cellmech.claims.summary import Summary, stages_of, summarise
from cellmech.claims.verdicts import Status, Verdict, gate_warning, lookup_gate
from cellmech.errors import InconclusiveError
from cellmech.figures import comparison, overview
from cellmech.figures.answers import QUESTIONS, SOURCES, Answer, answers
from cellmech.figures.captions import has_enough_tables
from cellmech.figures.charts import Caption, listing
from cellmech.figures.glance import Glance, glance
from cellmech.figures.lookups.mechanism import table_interventions
from cellmech.figures.pages import render_page
from cellmech.figures.plates import Plate, plate
from cellmech.figures.registry import view
from cellmech.figures.topics import analyses_by_question, claims_by_question
from cellmech.results.commands import deeper_command, study_command
from cellmech.results.intervals import FEWEST_TABLES
from cellmech.results.result import Result
from cellmech.results.saved_run import OLDER_RULES, SavedRun
from cellmech.tasks.axes import AXES

# The settings by which two runs of one model are told apart, where one of them does.
_TELLING = {"values": "{} values", "format": "{}", "preset": "{} preset", "seed": "seed {}"}
# Runs that differ in any of these were asked different questions.
_TASK = {
    "values": "values",
    "format": "format",
    "rows": "size",
    "columns": "size",
    "chat": "prompts",
    "files": "source",
}
_UNJUDGED = ("not run", "not applicable")


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    plates: Sequence[Plate] = field(default_factory=list)
    finding: str = ""
    reading: str = ""
    caution: str = ""
    footnote: str = ""


@dataclass(frozen=True)
class Subject:
    """All that a page says of one run, apart from its figures."""

    name: str
    run: SavedRun
    about: str
    summary: Summary
    answers: Mapping[str, Answer]
    glance: Glance | None
    verdicts: Mapping[str, Verdict]
    warnings: Sequence[str]
    notes: Sequence[str]
    command: str | None
    deeper: str | None


def result_section(name: str, entry: dict[str, Any], result: Result) -> Section:
    """Draws one result as a section. `entry` is what the study's manifest says of it."""
    shown = view(result)
    figures, own = shown.figures(result), shown.captions(result)
    main, whole = next(iter(figures)), Caption(shown.reading, shown.finding(result))
    plates = [plate(figure, ({main: whole} | own).get(key)) for key, figure in figures.items()]
    notes = " ".join([entry["note"], *result.refused.values()])
    few = result.measures and "table" in result.data.coords and not has_enough_tables(result.data)
    return Section(
        name,
        entry["title"],
        plates,
        whole.shows if main in own else "",
        whole.look if main in own else "",
        f"This rests on fewer than {FEWEST_TABLES} tables, so do not trust its intervals." if few else "",
        f"{notes} {result.counts()}. Saved as results/{name}.nc.".strip(),
    )


def _further_tables(run: SavedRun) -> str:
    """Says how many tables the mechanism tests drew, where the stopping rule gave them more than the study has."""
    tests = {axis: test for axis in AXES if (test := run.get(f"{axis}-mechanism"))}
    counts = {axis: test.data.sizes["example"] + len(test.excluded) for axis, test in tests.items()}
    more = [f"{count} for the {axis}" for axis, count in counts.items() if count > run.manifest["settings"]["tables"]]
    return f" The mechanism tests drew {listing(more)}." if more else ""


def _about(run: SavedRun) -> str:
    """Describes a run's model and tables."""
    model, settings = run.manifest["model"], run.manifest["settings"]
    revision = f" at {model['revision'][:7]}" if model["revision"] else ""
    size = " and ".join(f"{'–'.join(map(str, sorted(set(settings[axis]))))} {axis}" for axis in ("rows", "columns"))
    source = (
        f"cut from {', '.join(settings['files'])}"
        if settings["files"]
        else f"generated with {settings['values']} values"
    )
    return (
        f"{model['name']}{revision}: {model['layers']} layers of {model['heads']} heads, {model['dtype']} on "
        f"{model['device']}. Preset {settings['preset']}, seed {settings['seed']}, {settings['tables']} "
        f"{settings['format']} tables of {size}, {source}.{_further_tables(run)}"
    )


def _with_status(run: SavedRun, *statuses: str) -> list[dict[str, Any]]:
    return [entry for entry in run.manifest["analyses"].values() if entry["status"] in statuses]


def _warnings(run: SavedRun) -> list[str]:
    """Lists what a reader must know before trusting the answers."""
    warnings = []
    try:
        lookup_gate(run)
    except UnmetError as reason:
        warnings.append(gate_warning(reason))
    except InconclusiveError as reason:
        warnings.append(f"Whether this model can do the task is unknown: {reason}.")
    if waiting := _with_status(run, "waiting"):
        total = len(run.manifest["analyses"])
        warnings.append(
            f"This study is not finished: {total - len(waiting)} of {total} analyses have ended. "
            "The report in its folder is rewritten as each ends."
        )
    return warnings + [f"{entry['title']}: failed. {entry['message']}" for entry in _with_status(run, "failed")]


def _notes(run: SavedRun) -> list[str]:
    """Lists what else bears on the answers: the test of the table's side, the run's age, and its notices."""
    notes = table_interventions(noise) if (noise := run.get("noise")) else []
    if run.has_older_rules:
        notes.append(
            f"{OLDER_RULES} Its charts keep that release's intervals, which can be too narrow. To bring it up to date, "
            f"run: {study_command(run, claim='all')}"
        )
    return notes + run.manifest.get("notices", [])


def _subject(name: str, run: SavedRun, verdicts: Sequence[Verdict]) -> Subject:
    summary = summarise(run)
    return Subject(
        name,
        run,
        _about(run),
        summary,
        answers(run, summary),
        glance(run, summary),
        {verdict.claim.name: verdict for verdict in verdicts},
        _warnings(run),
        _notes(run),
        study_command(run, claim="all"),
        deeper_command(run),
    )


def _tally(verdicts: Sequence[Verdict]) -> list[tuple[Status, int]]:
    """Counts the verdicts of each status that occurs, in a fixed order."""
    counts = Counter(verdict.status for verdict in verdicts)
    return [(status, counts[status]) for status in get_args(Status) if counts[status]]


def _unbroken(text: str) -> str:
    """Keeps each interval on one line with its estimate, and each span of layers whole."""
    text = re.sub(r"(?<=\d)–(?=\d)", "–\N{WORD JOINER}", text)
    return re.sub(r" \[(\S+), (\S+)\]", "\N{NO-BREAK SPACE}[\\1,\N{NO-BREAK SPACE}\\2]", text)


def _claims(subjects: Sequence[Subject]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Groups by their question the claims that some run has judged, and then the others."""
    judged: dict[str, list[str]] = {}
    others: dict[str, list[str]] = {}
    for question, names in claims_by_question().items():
        for name in names:
            unjudged = all(subject.verdicts[name].status in _UNJUDGED for subject in subjects)
            (others if unjudged else judged).setdefault(question, []).append(name)
    return judged, others


def _page(subjects: Sequence[Subject], evidence: Mapping[str, Sequence[Section]], caution: str = "") -> str:
    judged, others = _claims(subjects)
    return render_page(
        "report.html",
        subjects=subjects,
        who=listing([subject.name for subject in subjects]) if len(subjects) < 3 else "these models",
        caution=caution,
        questions=QUESTIONS,
        sources=SOURCES,
        papers=PAPERS,
        judged=judged,
        others=others,
        evidence=evidence,
        titles={section.name: section.title for own in evidence.values() for section in own},
        tally=_tally,
        unbroken=_unbroken,
        without_result=lambda run: _with_status(run, "waiting", "skipped", "not applicable"),
    )


def _name(run: SavedRun) -> str:
    model = run.manifest["model"]
    name = model["name"].rstrip("/").rpartition("/")[2]
    return f"{name} at {model['asked_revision']}" if "asked_revision" in model else name


def _named(runs: Sequence[SavedRun]) -> dict[str, SavedRun]:
    """Names runs by their models. Those of one model also get the setting that tells them apart, or their folder."""
    named = {}
    for run in runs:
        name, twins = _name(run), [other for other in runs if _name(other) == _name(run)]
        telling = [key for key in _TELLING if len({twin.manifest["settings"][key] for twin in twins}) == len(twins)]
        if len(twins) > 1:
            mark = _TELLING[telling[0]].format(run.manifest["settings"][telling[0]]) if telling else run.folder
            name = f"{name} ({mark})"
        named[name] = run
    return named


def _unlike_tables(runs: Sequence[SavedRun]) -> str:
    """Warns if the runs were asked about different kinds of tables."""
    differing = [word for key, word in _TASK.items() if len({str(run.manifest["settings"][key]) for run in runs}) > 1]
    if not differing:
        return ""
    return f"These runs' tables differ in their {listing(list(dict.fromkeys(differing)))}, and not only the models do."


def _overviews(run: SavedRun) -> dict[str, list[Section]]:
    """Makes the sections that draw on several results, where the run has them."""
    named, sections = {_name(run): run}, []
    if stages_of(run):
        beside = plate(overview.stages_by_depth(named), overview.stages_caption(named))
        sections.append(Section("depth", "The stages, beside those of CL's models", [beside]))
    if len((families := overview.circuit_map(run)).data) > 1:
        sections.append(Section("glance", "The families of heads", [plate(families, overview.circuit_caption(run))]))
    return {"How does it fit together?": sections} if sections else {}


def study_report(run: SavedRun, drawn: dict[str, Section] | None = None, judge: Judge | None = None) -> str:
    """Writes one study's report as an HTML page.

    `drawn` keeps sections between calls, and `judge` verdicts, for a report that is rewritten as its study goes.
    """
    drawn = {} if drawn is None else drawn
    finished = dict(run.finished())
    for name in finished.keys() - drawn.keys():
        drawn[name] = result_section(name, run.manifest["analyses"][name], finished[name])
    evidence = {question: [drawn[name] for name in own] for question, own in analyses_by_question(finished).items()}
    verdicts = judge.judge_all(run) if judge else judge_all(run)
    return _page([_subject(_name(run), run, verdicts)], evidence | _overviews(run))


def comparison_report(runs: Sequence[SavedRun]) -> str:
    """Writes an HTML page that sets several studies side by side."""
    named = _named(runs)
    by_depth = [(overview.stages_by_depth(named), overview.stages_caption(named)), *overview.overlays(named)]
    reading = "Depth is a layer's number divided by the model's count of layers, so models of any size line up."
    sections = [Section("depth", "By relative depth", [plate(*one) for one in by_depth], reading=reading)]
    for name, compared in comparison.COMPARISONS.items():
        if figures := compared.figures(named):
            plates = [plate(figure, comparison.caption(figure)) for figure in figures]
            sections.append(Section(f"compared-{name}", compared.title, plates, reading=compared.reading))
    maps = [
        Section(f"glance-{index}", name, [plate(families, overview.circuit_caption(run))])
        for index, (name, run) in enumerate(named.items())
        if len((families := overview.circuit_map(run)).data) > 1
    ]
    evidence = {"How do the models differ?": sections, "Where are each model's heads?": maps}
    subjects = [_subject(name, run, judge_all(run)) for name, run in named.items()]
    return _page(subjects, {question: own for question, own in evidence.items() if own}, _unlike_tables(runs))
