"""Commands that run a study, or read one."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from cellmech.cli import options
from cellmech.errors import InputError, NoExamplesError, check_choice
from cellmech.files import check_writable, write_text

if TYPE_CHECKING:
    from cellmech.results.result import Ranking

RANKINGS = (
    "mover",
    "row-alignment",
    "column-alignment",
    "coordinate",
    "row-index",
    "column-index",
    "retrieval",
)


def _benchmarks(texts: list[str] | None) -> tuple[tuple[str, str], ...]:
    pairs = [text.partition("=") for text in texts or ()]
    if any(not folder for _, _, folder in pairs) or len({name for name, _, _ in pairs}) < len(pairs):
        raise InputError("--benchmark takes NAME=FOLDER, such as wtq=WikiTableQuestions, once for each name.")
    return tuple((name, str(Path(folder).expanduser())) for name, _, folder in pairs)


def study(
    more_files: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    model: options.Model = options.DEFAULT_MODEL,
    preset: options.Preset = "quick",
    only: Annotated[list[str] | None, Option(help="Analyses, or words in their names, such as stages,heads.")] = None,
    skip: Annotated[list[str] | None, Option(help="Analyses to leave out, named as for --only.")] = None,
    tables: options.Tables = None,
    out: Annotated[Path | None, Option(help="The study's folder. By default, runs/ and the model's name.")] = None,
    files: Annotated[list[Path] | None, Option("--from", help="Draw lookups from your own table files.")] = None,
    benchmark: Annotated[list[str] | None, Option(help="NAME=FOLDER of a benchmark; repeatable.")] = None,
    questions: Annotated[int | None, Option(help="How many questions from each benchmark.", min=1)] = None,
    swap_pairs: Annotated[int | None, Option(help="Tables for the costly sweeps: swap maps, steering.", min=1)] = None,
    stage_two: Annotated[str | None, Option(help="Stage II's layers, such as 16-22, in place of the rule's.")] = None,
    top: Annotated[int | None, Option(help="How many heads make a family. By default 20.", min=1)] = None,
    controls: Annotated[int | None, Option(help="Random head sets beside each chosen one.", min=1)] = None,
    heads: Annotated[Path | None, Option(help="A saved ranking, whose heads are ablated too.")] = None,
    rows: options.Rows = None,
    columns: options.Columns = None,
    seed: options.Seed = 0,
    table_format: options.TableFormat = "markdown",
    chat: options.Chat = False,
    sheet: options.Sheet = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    key: options.Key = None,
    backend: options.Backend = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    trust_remote_code: options.Trust = False,
) -> None:
    """Map how a model reads tables, and write the results and a report. Run it again to resume or extend."""
    from cellmech.study.folder import REPORT, check_folder, settings_in

    if more_files and not files:
        raise InputError(f"Unexpected argument {more_files[0]}; give table files after --from.")
    reading = {
        "sheet": sheet,
        "delimiter": delimiter,
        "encoding": encoding,
        "header_row": header_row,
        "key": key,
    }
    model = str(Path(model).resolve()) if Path(model).is_dir() else model
    out = out or Path("runs") / Path(model).name
    settings = settings_in(
        out,
        preset,
        tables=tables,
        rows=options.bounds("--rows", rows),
        columns=options.bounds("--columns", columns),
        seed=seed,
        format=table_format,
        chat=chat,
        top=top,
        controls=controls,
        swap_pairs=swap_pairs,
        questions=questions,
        stage_two=options.bounds("--stage-two", stage_two),
        heads=heads and str(heads),
        files=tuple(map(str, [*(files or ()), *(more_files or ())])),
        reading=tuple((name, value) for name, value in reading.items() if value is not None),
        benchmarks=_benchmarks(benchmark),
    )
    check_folder(out, settings, model)

    from cellmech.engine.loading import load_model
    from cellmech.study.examples import check_inputs
    from cellmech.study.plan import matching, plan
    from cellmech.study.running import Study

    steps, named = plan(settings, options.words(only), options.words(skip)), matching(options.words(only))
    check_inputs(settings)
    run = Study(load_model(model, backend, device, dtype, trust_remote_code=trust_remote_code), settings, out)
    print(f"{len(steps)} analyses. {out / REPORT} is rewritten as each ends.", file=sys.stderr)
    run.run(steps)
    print(out / REPORT)
    statuses = {step.name: run.manifest["analyses"][step.name]["status"] for step in steps}
    if any(status == "failed" or (status == "skipped" and name in named) for name, status in statuses.items()):
        raise Exit(1)


def _print_ranking(ranking: "Ranking", top: int, format: str) -> None:
    from cellmech.results.ranking_files import ranking_rows
    from cellmech.tables.spreadsheet import defuse

    rows = ranking_rows(ranking, top)
    if format == "json":
        print(rows.to_json(orient="records", indent=1).replace("\\/", "/"))
    elif format == "csv":
        rows.assign(model=rows["model"].map(defuse)).to_csv(sys.stdout, index=False, lineterminator="\n")
    else:
        print(rows.drop(columns=["model", "fingerprint"]).to_string(index=False, float_format="{:.3f}".format))
    try:
        stability = f"{ranking.stability(top)} of the top {top} are the same in two halves of the tables"
    except NoExamplesError:
        stability = "One table is too few to say how stable the ranking is"
    print(f"Ranked by {ranking.ranked_by}; {ranking.counts()}. {stability}.", file=sys.stderr)


def heads(
    by: Annotated[str, Option(help=f"One of {', '.join(RANKINGS)}.")] = "mover",
    model: options.Model = options.DEFAULT_MODEL,
    run: Annotated[Path | None, Option(help="Read the ranking from this study's folder, with no model.")] = None,
    tables: options.Tables = None,
    top: Annotated[int | None, Option(help="How many heads. By default 20.", min=1)] = None,
    format: Annotated[str, Option(help="table, csv or json.")] = "table",
    out: Annotated[Path | None, Option(help="Also save the whole ranking, as a .nc file.")] = None,
    rows: options.Rows = None,
    columns: options.Columns = None,
    seed: options.Seed = 0,
    table_format: options.TableFormat = "markdown",
    chat: options.Chat = False,
    backend: options.Backend = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    trust_remote_code: options.Trust = False,
) -> None:
    """Rank a model's attention heads, each with its 95% interval."""
    from cellmech.results.saved_run import load_run
    from cellmech.study.settings import settings_for

    check_choice("--by", by, RANKINGS)
    check_choice("--format", format, ("table", "csv", "json"))
    if out:
        check_choice("The ending of --out", out.suffix.lower(), (".nc",))
        check_writable(out)
    if run:
        ranking = load_run(run).ranking(f"{by}-heads")
    else:
        sizes: dict[str, Any] = {
            "rows": options.bounds("--rows", rows),
            "columns": options.bounds("--columns", columns),
        }
        settings = settings_for(
            tables=tables, questions=tables, seed=seed, format=table_format, chat=chat, top=top, **sizes
        )

        from cellmech.engine.loading import load_model
        from cellmech.study.running import run_alone

        loaded = load_model(model, backend, device, dtype, trust_remote_code=trust_remote_code)
        ranking = run_alone(loaded, settings, f"{by}-heads").ranking(f"{by}-heads")
    _print_ranking(ranking, top or min(20, ranking.data[ranking.ranked_by].size), format)
    if out:
        ranking.save(out)


def claims(
    folder: Annotated[Path, Argument(help="A study's folder.")],
    format: Annotated[str, Option(help="table or json.")] = "table",
) -> None:
    """Say which of the papers' claims hold in a study. Needs no model."""
    from cellmech.claims.registry import judge_all
    from cellmech.results.saved_run import load_run

    check_choice("--format", format, ("table", "json"))
    verdicts = judge_all(load_run(folder))
    if format == "json":
        print(json.dumps([verdict.to_json() for verdict in verdicts], indent=1))
        return
    for verdict in verdicts:
        print(f"{verdict.outcome:<15}{verdict.claim.name}  ({verdict.claim.source}: {verdict.claim.reported})")
        for line in filter(None, [*map(str, verdict.checks), verdict.reason]):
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
