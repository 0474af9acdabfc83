"""The report of one study, or of several side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import plotly.graph_objects as go

from cellmech.claims.checks import UnmetError
from cellmech.claims.registry import PAPERS, judge_all
from cellmech.claims.verdicts import Status, Verdict, lookup_gate, tally
from cellmech.errors import InconclusiveError
from cellmech.figures import comparison, overview
from cellmech.figures.lookups.mechanism import table_interventions
from cellmech.figures.pages import render_page
from cellmech.figures.registry import view
from cellmech.results.commands import study_command
from cellmech.results.mechanism import study_findings
from cellmech.results.result import Result
from cellmech.results.saved_run import OLDER_RULES, SavedRun

# What a comparison overlays: analysis, measure, title, axis label, and the cell of the other dimensions.
OVERLAYS: list[tuple[str, str, str, str, dict[str, Any]]] = [
    ("attention-dynamics", "ratio", "Attention to the table", "share of attention", {"segment": "table"}),
    (
        "chain-of-thought",
        "ratio",
        "Attention to the table while reasoning",
        "share of attention",
        {"style": "chain of thought", "steps": "all tokens"},
    ),
    ("chain-of-thought", "gain", "What reasoning adds to it", "share of attention", {"steps": "all tokens"}),
    ("attention-dynamics", "entropy", "Entropy of attention within the table", "nats", {}),
    ("effective-depth", "top_overlap", "Top-5 tokens shared with the output", "share", {"task": "tables"}),
    ("stages-column-swap", "effect", "Swap map: the target cell", "effect", {"region": 10}),
    ("stages-column-swap", "end_effect", "Swap map: the last token", "effect", {"part": "last token"}),
    (
        "probes-markdown",
        "r2",
        "Column probes on delimiters",
        "R²",
        {"token": "delimiter", "axis": "column", "target": "index"},
    ),
]


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    finding: str = ""
    reading: str = ""
    figures: Sequence[go.Figure] = field(default_factory=list)
    footnote: str = ""


def result_section(name: str, entry: dict[str, Any], result: Result) -> Section:
    """Draws one result as a section. `entry` is what the study's manifest says of it."""
    shown = view(result)
    notes = " ".join([entry["note"], *result.refused.values()])
    footnote = f"{notes} {result.counts()}. Saved as results/{name}.nc.".strip()
    return Section(
        name,
        entry["title"],
        shown.finding(result),
        shown.reading,
        [*shown.figures(result).values()],
        footnote,
    )


def _about(run: SavedRun) -> str:
    """Describes a run's model and tables in two sentences."""
    model, settings = run.manifest["model"], run.manifest["settings"]
    revision = f" at {model['revision'][:7]}" if model["revision"] else ""
    size = " and ".join(f"{settings[axis][0]}–{settings[axis][1]} {axis}" for axis in ("rows", "columns"))
    source = (
        f"cut from {', '.join(settings['files'])}"
        if settings["files"]
        else f"generated with {settings['values']} values"
    )
    return (
        f"{model['name']}{revision}: {model['layers']} layers of {model['heads']} heads, {model['dtype']} on "
        f"{model['device']}. Preset {settings['preset']}, seed {settings['seed']}, {settings['tables']} "
        f"{settings['format']} tables of {size}, {source}."
    )


def _findings(run: SavedRun) -> list[str]:
    """Says how the model finds a cell: what the question carries, and what the table's cells depend on."""
    results = dict(run.finished())
    findings = study_findings(results)
    if findings and "noise" in results:
        findings += table_interventions(results["noise"])
    return findings


def _warnings(run: SavedRun) -> list[str]:
    """Lists what a reader must know before trusting a run's figures."""
    warnings = []
    if run.has_older_rules:
        warnings.append(f"{OLDER_RULES} To bring it up to date, run: {study_command(run, claim='all')}")
    try:
        lookup_gate(run)
    except UnmetError as reason:
        warnings.append(f"Warning: {reason}. The figures below may not describe a working circuit.")
    except InconclusiveError as reason:
        warnings.append(f"Whether this model can do the task is unknown: {reason}.")
    analyses = run.manifest["analyses"].values()
    for entry in analyses:
        if entry["status"] in ("failed", "skipped"):
            warnings.append(f"{entry['title']}: {entry['status']}. {entry['message']}")
    if waiting := [entry["title"] for entry in analyses if entry["status"] == "waiting"]:
        warnings.append(f"{len(waiting)} analyses have not finished yet. The next is “{waiting[0]}”.")
    return warnings + run.manifest.get("notices", [])


def _verdict_rows(verdicts: Sequence[Sequence[Verdict]]) -> list[tuple[Verdict, ...]]:
    """Gives each claim a row with its verdict in every run, and puts the claims that hold first."""
    order = get_args(Status)
    return sorted(zip(*verdicts, strict=True), key=lambda row: min(order.index(verdict.status) for verdict in row))


def _not_run(row: Sequence[Verdict]) -> bool:
    return all(verdict.status == "not run" for verdict in row)


def _page(runs: dict[str, SavedRun], sections: Sequence[Section]) -> str:
    verdicts = [judge_all(run) for run in runs.values()]
    findings, tallies, warnings = [], [], []
    for (name, run), own in zip(runs.items(), verdicts, strict=True):
        prefix = f"{name}: " if len(runs) > 1 else ""
        findings += [prefix + text for text in _findings(run)]
        tallies.append(prefix + tally(own))
        warnings += [prefix + text for text in _warnings(run)]
    rows = _verdict_rows(verdicts)
    return render_page(
        "report.html",
        names=list(runs),
        about=[_about(run) for run in runs.values()],
        papers=PAPERS,
        findings=findings,
        warnings=warnings,
        tally=f"Of {len(rows)} claims: {'; '.join(tallies)}.",
        verdicts=[row for row in rows if not _not_run(row)],
        not_run=[row for row in rows if _not_run(row)],
        commands=[study_command(run, claim="all") for run in runs.values()],
        sections=sections,
    )


def _name(run: SavedRun) -> str:
    model = run.manifest["model"]
    name = model["name"].rstrip("/").rpartition("/")[2]
    return f"{name} at {model['asked_revision']}" if "asked_revision" in model else name


def _stages_and_paradigm(run: SavedRun) -> str:
    return f"{overview.stages_in_words(run)} {overview.paradigm_in_words(run)}".strip()


def _glance(run: SavedRun) -> Section:
    """Makes the opening section: the stages, and the map of the head families once any has been ranked."""
    title, finding = "The circuit at a glance", _stages_and_paradigm(run)
    circuit = overview.circuit_map(run)
    beside_the_paper = [overview.stages_by_depth({_name(run): run})] if overview.stages_of(run) else []
    if not circuit.data:
        return Section("glance", title, finding, figures=beside_the_paper)
    reading = (
        "Each mark is a head that ranks high in one family, and the bands are the stages. Hover for its rank. A hollow "
        "star has an effect at the last token, but is not shown to be a mover, which also attends to the cell."
    )
    return Section("glance", title, finding, reading, [circuit, *beside_the_paper])


def study_report(run: SavedRun, drawn: dict[str, Section] | None = None) -> str:
    """Writes one study's report as an HTML page.

    `drawn` keeps sections between calls, for a report that is rewritten as its study goes.
    """
    drawn = {} if drawn is None else drawn
    for name, result in run.finished():
        if name not in drawn:
            drawn[name] = result_section(name, run.manifest["analyses"][name], result)
    sections = [drawn[name] for name, _ in run.finished()]
    return _page({_name(run): run}, [_glance(run), *sections])


def comparison_report(runs: Sequence[SavedRun]) -> str:
    """Writes an HTML page that sets several studies side by side."""
    names = [_name(run) for run in runs]
    if len(set(names)) < len(names):
        names = [f"{name} ({run.folder})" for name, run in zip(names, runs, strict=True)]
    named = dict(zip(names, runs, strict=True))
    reading = "Depth is a layer's number divided by the model's count of layers, so models of any size line up."
    overlays = [overview.overlay(named, *plot, **cell) for *plot, cell in OVERLAYS]
    sections = [
        Section(
            "depth",
            "By relative depth",
            "",
            reading,
            [overview.stages_by_depth(named), *filter(None, overlays)],
        )
    ]
    for name, compared in comparison.COMPARISONS.items():
        if figures := compared.figures(named):
            sections.append(Section(name, compared.title, reading=compared.reading, figures=figures))
    for index, (name, run) in enumerate(named.items()):
        sections.append(
            Section(f"glance-{index}", name, _stages_and_paradigm(run), figures=[overview.circuit_map(run)])
        )
    return _page(named, sections)
