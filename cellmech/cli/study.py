"""The command that runs a study: here, as a shard, on Ray, or only as an estimate."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from cellmech.arguments import MOST_WORKERS, count
from cellmech.cli import options
from cellmech.errors import InconclusiveError, InputError, NotApplicableError, check_choice
from cellmech.files import as_path

if TYPE_CHECKING:
    from cellmech.claims.verdicts import Claim
    from cellmech.study.step import Step
    from cellmech.study.worker import Worker


def _shard(text: str) -> tuple[int, int]:
    """Reads I/N. Shard 0 is shard N, so that job arrays may count from 0 or from 1."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise InputError(f"--shard takes I/N, such as 3/8, with I at most N; got {text!r}.")
    return int(match[1]) % int(match[2]), int(match[2])


def _check_executor(executor: str, shard: str | None, address: str | None, workers: int | None) -> None:
    check_choice("--executor", executor, ("local", "ray"))
    if executor == "local" and (address or workers):
        raise InputError("--address and --workers are for Ray; add --executor ray.")
    if workers:
        count("--workers", workers, MOST_WORKERS)
    if executor == "ray" and shard:
        raise InputError("Ray deals out the work itself; leave out --shard or --executor.")
    if executor == "ray" and not find_spec("ray"):
        raise InputError("--executor ray needs Ray; install cellmech[ray].")


def _contribute(worker: "Worker", steps: Sequence["Step"], shard: tuple[int, int]) -> dict[str, str]:
    from cellmech.analyses.workspace import Shard

    outcomes = worker.contribute(steps, Shard(*shard))
    for name, outcome in outcomes.items():
        outcome.tell(name)
    waiting = sum(outcome.status == "waiting" for outcome in outcomes.values())
    advice = "To merge, run the same command without --shard."
    if waiting:
        advice = f"{waiting} analyses wait for other shards; run the shards again to spread the rest too. {advice}"
    print(advice, file=sys.stderr)
    return {name: outcome.status for name, outcome in outcomes.items()}


def _benchmarks(texts: list[str] | None) -> tuple[tuple[str, str], ...]:
    pairs = [text.partition("=") for text in texts or ()]
    if any(not folder for _, _, folder in pairs) or len({name for name, _, _ in pairs}) < len(pairs):
        raise InputError("--benchmark takes NAME=FOLDER, such as wtq=WikiTableQuestions, once for each name.")
    return tuple((name, str(as_path(folder))) for name, _, folder in pairs)


def _claims(names: list[str], planned_ahead: bool) -> list["Claim"]:
    """Finds the claims that --claim names."""
    from cellmech.claims.registry import CLAIMS

    if names and planned_ahead:
        raise InputError("--claim finds its analyses as it goes; with --shard or --dry-run, name them with --only.")
    for name in names:
        check_choice("--claim", name, ["all", *CLAIMS])
    return list(CLAIMS.values()) if "all" in names else [CLAIMS[name] for name in names]


def _sum_up(folder: Path) -> None:
    """Prints the finding and the report's path, and gives the command that goes further."""
    from cellmech.claims.checks import UnmetError
    from cellmech.claims.registry import judge_all
    from cellmech.claims.verdicts import gate_warning, lookup_gate, tally
    from cellmech.results.commands import deeper_command, study_command
    from cellmech.results.mechanism import study_findings
    from cellmech.results.saved_run import load_run
    from cellmech.study.folder import REPORT

    run = load_run(folder)
    findings = study_findings(dict(run.finished()))
    try:
        lookup_gate(run)
    except UnmetError as reason:
        if findings:
            print(gate_warning(reason), file=sys.stderr)
    except (InconclusiveError, NotApplicableError):
        pass
    # The user is still in the directory from which they named the folder.
    out = str(run.folder)
    deeper = deeper_command(run, out=out)
    if not deeper:
        verdicts = judge_all(run)
        print(f"Of {len(verdicts)} claims: {tally(verdicts)}. `cellmech claims` gives the reasons.", file=sys.stderr)
        if any(verdict.status == "not run" for verdict in verdicts):
            print(f"For those not run: {study_command(run, out=out, claim='all')}", file=sys.stderr)
    for finding in findings:
        print(finding)
    print(folder / REPORT, flush=True)
    if deeper:
        print(f"To test the papers' claims too, reusing this work: {deeper}", file=sys.stderr)


def _list_analyses() -> None:
    from cellmech.study.plan import STEPS

    for step in STEPS.values():
        print(f"{step.name:<30}{step.title}")


def study(
    more_files: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    model: options.Model = options.DEFAULT_MODEL,
    preset: options.Preset = "quick",
    only: Annotated[list[str] | None, Option(help="Analyses, or words in their names, such as stages,heads.")] = None,
    skip: Annotated[list[str] | None, Option(help="Analyses to leave out, named as for --only.")] = None,
    claim: Annotated[list[str] | None, Option(help="Claims, or all: run just the analyses that they need.")] = None,
    tables: options.Tables = None,
    out: Annotated[Path | None, Option(help="The study's folder. By default, runs/ and the model's name.")] = None,
    files: Annotated[list[Path] | None, Option("--from", help="Draw lookups from your own table files.")] = None,
    benchmark: Annotated[list[str] | None, Option(help="NAME=FOLDER of a benchmark; repeatable.")] = None,
    questions: Annotated[int | None, Option(help="How many questions from each benchmark.", min=1)] = None,
    swap_pairs: Annotated[
        int | None, Option(help="Tables for the costly sweeps: swaps, steering, circuits.", min=1)
    ] = None,
    stage_two: Annotated[str | None, Option(help="Stage II's layers, such as 16-22, in place of the rule's.")] = None,
    top: Annotated[int | None, Option(help="How many heads make a family. By default 20.", min=1)] = None,
    controls: options.Controls = None,
    heads: Annotated[Path | None, Option(help="A saved ranking, whose heads are ablated too.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the work, with an estimate of time and memory.")] = False,
    listing: Annotated[bool, Option("--list", help="Name every analysis that a study can run, and stop.")] = False,
    shard: Annotated[str | None, Option(help="I/N: make one share of the records. Without it, merge them.")] = None,
    executor: Annotated[str, Option(help="local, or ray to spread the work.")] = "local",
    address: Annotated[str | None, Option(help="A Ray cluster to join. By default one is started here.")] = None,
    workers: Annotated[int | None, Option(help="Copies of the model. By default one per GPU or node.", min=1)] = None,
    rows: options.Rows = None,
    columns: options.Columns = None,
    seed: options.Seed = 0,
    values: options.Values = "typed",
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
    revision: options.Revision = None,
) -> None:
    """Map how a model reads tables, and write the results and a report. Run it again to resume or extend.

    A study remembers its options; the value none clears --stage-two, --heads or --benchmark.
    """
    from cellmech.study.folder import REPORT, check_folder, settings_in

    if listing:
        _list_analyses()
        return
    if more_files and not files:
        raise InputError(f"Unexpected argument {more_files[0]}; give table files after --from.")
    _check_executor(executor, shard, address, workers)
    share = None if shard is None else _shard(shard)
    reading = {
        "sheet": sheet,
        "delimiter": delimiter,
        "encoding": encoding,
        "header_row": header_row,
        "key": key,
    }
    model = str(as_path(model).resolve()) if as_path(model).is_dir() else model
    out = out or Path("runs") / "-".join([Path(model).name, *Path(revision or "").parts])
    given = {"stage_two": stage_two, "heads": heads, "benchmarks": "".join(benchmark or ())}
    forget = {name for name, value in given.items() if str(value) == "none"}
    settings = settings_in(
        out,
        preset,
        forget,
        tables=tables,
        rows=options.bounds("--rows", rows),
        columns=options.bounds("--columns", columns),
        seed=seed,
        values=values,
        format=table_format,
        chat=chat,
        top=top,
        controls=controls,
        swap_pairs=swap_pairs,
        questions=questions,
        stage_two=None if "stage_two" in forget else options.bounds("--stage-two", stage_two),
        heads=None if "heads" in forget else heads and str(heads),
        files=tuple(map(str, [*(files or ()), *(more_files or ())])),
        reading=tuple((name, value) for name, value in reading.items() if value is not None),
        benchmarks=() if "benchmarks" in forget else _benchmarks(benchmark),
    )
    check_folder(out, settings, model, writing=not dry_run)
    claims = _claims(options.words(claim), dry_run or share is not None)

    from cellmech.engine.backends.loading import load_model
    from cellmech.study.examples import check_inputs
    from cellmech.study.plan import brief_steps, matching, plan
    from cellmech.study.progress import WithProgress
    from cellmech.study.running import Study
    from cellmech.study.step import PAPERS
    from cellmech.study.worker import Worker

    usual = brief_steps() if preset == "brief" else []
    steps = plan(settings, options.words(only) or usual, options.words(skip))
    # Asking for a whole paper is no promise that each of its analyses suits this model.
    named = matching([word for word in options.words(only) if word not in PAPERS])
    if claims and not only:
        steps = [step for step in steps if step.always]
    check_inputs(settings)
    load: Callable[[], Any] = partial(
        load_model, model, backend, device, dtype, trust_remote_code=trust_remote_code, revision=revision
    )
    if sys.stderr.isatty():
        # Loading and checking a model can take a minute, and the progress bar begins only after that.
        print(f"Loading {model}…", file=sys.stderr)
    if dry_run:
        from cellmech.study.forecast import forecast

        print(forecast(Worker(load(), settings, out), steps))
        return
    if share:
        statuses = _contribute(Worker(load(), settings, out), steps, share)
    else:
        if executor == "ray":
            from cellmech.study.cluster import on_ray

            opened: Any = on_ray(load, settings, out, address, workers, device)
        else:
            opened = nullcontext(WithProgress(Worker(load(), settings, out)))
        with opened as working:
            run = Study(working, out)
            planned = "The analyses that the claims need" if claims else f"{len(steps)} analyses"
            print(f"{planned}. {out / REPORT} is rewritten as each ends.", file=sys.stderr)
            run.run(steps)
            # A study runs each analysis when it is first asked for.
            verdicts = [one.judge(run) for one in claims]
        for verdict in verdicts:
            print(verdict, file=sys.stderr)
        _sum_up(out)
        statuses = {step.name: run.manifest["analyses"][step.name]["status"] for step in steps}
        statuses |= {verdict.claim.name: "failed" for verdict in verdicts if verdict.broken}
    if any(status == "failed" or (status == "skipped" and name in named) for name, status in statuses.items()):
        raise Exit(1)
