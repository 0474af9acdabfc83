"""The report of one study, or of several side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import plotly.graph_objects as go

from cellmech.claims.registry import judge_all
from cellmech.claims.verdicts import Outcome, lookup_gate
from cellmech.errors import InconclusiveError
from cellmech.figures import overview
from cellmech.figures.pages import render_page
from cellmech.figures.registry import view
from cellmech.results.result import Result
from cellmech.results.saved_run import SavedRun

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
    shown = view(result)
    footnote = f"{entry['note']} {result.counts()}. Saved as results/{name}.nc.".strip()
    return Section(
        name,
        entry["title"],
        shown.finding(result),
        shown.reading,
        [*shown.figures(result).values()],
        footnote,
    )


def _about(run: SavedRun) -> str:
    model, settings = run.manifest["model"], run.manifest["settings"]
    revision = f" at {model['revision'][:7]}" * bool(model["revision"])
    size = " and ".join(f"{settings[axis][0]}–{settings[axis][1]} {axis}" for axis in ("rows", "columns"))
    source = f"cut from {', '.join(settings['files'])}" if settings["files"] else "generated"
    return (
        f"{model['name']}{revision}: {model['layers']} layers of {model['heads']} heads, {model['dtype']} on "
        f"{model['device']}. Preset {settings['preset']}, seed {settings['seed']}, {settings['tables']} "
        f"{settings['format']} tables of {size}, {source}."
    )


def _warnings(run: SavedRun) -> list[str]:
    warnings = []
    try:
        if reason := lookup_gate(run):
            warnings.append(f"Warning: {reason}. The figures below may not describe a working circuit.")
    except InconclusiveError as reason:
        warnings.append(f"Whether this model can do the task is unknown: {reason}.")
    analyses = run.manifest["analyses"].values()
    warnings += [
        f"{e['title']}: {e['status']}. {e['message']}" for e in analyses if e["status"] in ("failed", "skipped")
    ]
    if waiting := [entry["title"] for entry in analyses if entry["status"] == "waiting"]:
        warnings.append(f"{len(waiting)} analyses have not finished yet. The next is “{waiting[0]}”.")
    return warnings + run.manifest.get("notices", [])


def _page(runs: dict[str, SavedRun], sections: Sequence[Section]) -> str:
    verdicts = [judge_all(run) for run in runs.values()]
    several = len(runs) > 1
    tallies = [
        f"{name}: " * several
        + ", ".join(f"{n} {outcome}" for outcome, n in Counter(v.outcome for v in own).most_common())
        for name, own in zip(runs, verdicts, strict=True)
    ]
    # A claim whose analyses were never run has nothing to show but its count.
    rows = [row for row in zip(*verdicts, strict=True) if any(v.checks or "was not run" not in v.reason for v in row)]
    rows.sort(key=lambda row: min(get_args(Outcome).index(verdict.outcome) for verdict in row))
    unrun = len(verdicts[0]) - len(rows)
    return render_page(
        "report.html",
        names=list(runs),
        about=[_about(run) for run in runs.values()],
        warnings=[f"{name}: " * several + text for name, run in runs.items() for text in _warnings(run)],
        tally=f"Of {len(verdicts[0])} claims: {'; '.join(tallies)}."
        + f" {unrun} of them rest on analyses that were not run, and are not listed." * bool(unrun),
        verdicts=rows,
        sections=sections,
    )


def _name(run: SavedRun) -> str:
    return run.manifest["model"]["name"].rstrip("/").rpartition("/")[2]


def study_report(run: SavedRun, drawn: dict[str, Section] | None = None) -> str:
    """`drawn` keeps sections between calls, for a report that is rewritten as its study goes."""
    drawn = {} if drawn is None else drawn
    for name, result in run.finished():
        if name not in drawn:
            drawn[name] = result_section(name, run.manifest["analyses"][name], result)
    reading = "Each mark is a head that ranks high in one family, and the bands are the stages. Hover for its rank."
    circuit = overview.circuit_map(run)
    finding = overview.stages_in_words(overview.stages_of(run))
    glance = Section(
        "glance",
        "The circuit at a glance",
        finding,
        reading * bool(circuit.data),
        [circuit] * bool(circuit.data),
    )
    return _page({_name(run): run}, [glance, *(drawn[name] for name, _ in run.finished())])


def comparison_report(runs: Sequence[SavedRun]) -> str:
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
    for index, (name, run) in enumerate(named.items()):
        finding = overview.stages_in_words(overview.stages_of(run))
        sections.append(Section(f"glance-{index}", name, finding, figures=[overview.circuit_map(run)]))
    return _page(named, sections)
