"""Commands that read a saved study."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cellmech.errors import check_choice
from cellmech.files import write_text


def claims(
    folder: Annotated[Path, Argument(help="A study's folder.")],
    format: Annotated[str, Option(help="table or json.")] = "table",
    mechanism: Annotated[bool, Option("--mechanism", help="Also give how columns and rows are found.")] = False,
) -> None:
    """Say which of the papers' claims hold in a study. Needs no model.

    Its JSON is what pytest's --cellmech-expect reads.
    """
    from cellmech.claims.pins import mechanism_entry
    from cellmech.claims.registry import PAPERS, judge_all
    from cellmech.results.mechanism import MECHANISM_STEPS
    from cellmech.results.saved_run import OLDER_RULES, load_run

    check_choice("--format", format, ("table", "json"))
    verdicts = judge_all(run := load_run(folder))
    if run.has_older_rules:
        print(OLDER_RULES, file=sys.stderr)
    mechanisms = [mechanism_entry(run, name) for name in MECHANISM_STEPS] if mechanism else []
    if format == "json":
        print(json.dumps(mechanisms + [verdict.to_json() for verdict in verdicts], indent=1))
        return
    print(PAPERS, file=sys.stderr)
    for entry in mechanisms:
        print(f"{entry['status']:<15}{entry['name']}\n{'':<17}{entry['reason']}")
    for verdict in verdicts:
        print(f"{verdict.status:<15}{verdict.claim.name}  ({verdict.claim.source}: {verdict.claim.reported})")
        for line in filter(None, [*map(str, verdict.checks), verdict.reason, verdict.advice]):
            print(f"{'':<17}{line}")


def report(
    folders: Annotated[list[Path], Argument(help="One study's folder, or several to compare.")],
    out: Annotated[Path | None, Option(help="By default, the folder's report.html, or comparison.html.")] = None,
) -> None:
    """Redraw a study's report, or compare several models. Needs no model."""
    from cellmech.figures.report import comparison_report, study_report
    from cellmech.results.saved_run import load_run
    from cellmech.study.folder import REPORT

    runs = [load_run(folder) for folder in dict.fromkeys(folders)]
    out = out or (folders[0] / REPORT if len(runs) == 1 else Path("comparison.html"))
    write_text(out, study_report(runs[0]) if len(runs) == 1 else comparison_report(runs))
    print(out)
