"""Commands that print heads: a ranking, or a circuit."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cellmech.cli import options
from cellmech.errors import InputError, NoExamplesError, check_choice
from cellmech.files import check_writable

if TYPE_CHECKING:
    import pandas as pd

    from cellmech.results.result import Ranking, Result
    from cellmech.study.settings import Settings

# Repeats results.heads.FAMILIES, whose imports would slow --help down.
RANKINGS = ("row-alignment", "column-alignment", "coordinate", "row-index", "column-index", "mover", "retrieval")

Format = Annotated[str, Option(help="table, csv or json.")]
Out = Annotated[Path | None, Option(help="Also save the whole result, as a .nc file.")]
Run = Annotated[Path | None, Option(help="Read it from this study's folder, with no model.")]


def _check_output(format: str, out: Path | None) -> None:
    check_choice("--format", format, ("table", "csv", "json"))
    if out:
        check_choice("The ending of --out", out.suffix.lower(), (".nc",))
        check_writable(out)


def _check_stored(**flags: object) -> None:
    """Refuses the flags that were given, since none can change a stored result."""
    if given := [f"--{name}" for name, value in flags.items() if value]:
        raise InputError(f"--run reads what a study found, which {', '.join(given)} cannot change; leave one out.")


def _settings(rows: str | None, columns: str | None, **changes: Any) -> "Settings":
    from cellmech.study.settings import settings_for

    return settings_for(rows=options.bounds("--rows", rows), columns=options.bounds("--columns", columns), **changes)


def _print(rows: "pd.DataFrame", format: str) -> None:
    from cellmech.tables.spreadsheet import defuse

    if format == "json":
        print(rows.to_json(orient="records", indent=1).replace("\\/", "/"))
    elif format == "csv":
        rows.assign(model=rows["model"].map(defuse)).to_csv(sys.stdout, index=False, lineterminator="\n")
    elif len(rows):
        shown = rows.drop(columns=["model", "fingerprint", "format_version"])
        print(shown.to_string(index=False, float_format="{:.3f}".format, na_rep=""))


def _step(by: str, query_at: str, raw_contrast: bool) -> str:
    """Names the step of a study that makes the ranking asked for."""
    check_choice("--by", by, RANKINGS)
    check_choice("--query-at", query_at, ("column", "last"))
    if by != "coordinate" and (query_at == "last" or raw_contrast):
        raise InputError("--query-at and --raw-contrast are for coordinate heads; add --by coordinate.")
    return "last-token-coordinate-heads" if query_at == "last" else f"{by}-heads"


def _negative_diagonals(ranking: "Ranking", top: int) -> str:
    """Names the coordinate heads that avoid the asked column, since their printed scores have no sign."""
    heads = ranking.top(top)
    signed = ranking.at(heads)["specific_contrast"].to_numpy()
    negative = [str(head) for head, contrast in zip(heads, signed, strict=True) if contrast < 0]
    return f"Negative diagonals: {', '.join(negative) or 'none'}."


def heads(
    by: Annotated[str, Option(help=f"One of {', '.join(RANKINGS)}.")] = "mover",
    model: options.Model = options.DEFAULT_MODEL,
    run: Run = None,
    tables: options.Tables = None,
    top: Annotated[int | None, Option(help="How many heads. By default 20.", min=1)] = None,
    query_at: Annotated[str, Option(help="For coordinate heads: at the column's name, or last.")] = "column",
    raw_contrast: Annotated[
        bool, Option("--raw-contrast", help="For coordinate heads: rank as the paper does, with no control.")
    ] = False,
    format: Format = "table",
    out: Out = None,
    rows: options.Rows = None,
    columns: options.Columns = None,
    seed: options.Seed = 0,
    table_format: options.TableFormat = "markdown",
    chat: options.Chat = False,
    backend: options.Backend = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    trust_remote_code: options.Trust = False,
    revision: options.Revision = None,
) -> None:
    """Rank a model's attention heads, each with its 95% interval."""
    from cellmech.results.ranking_files import ranking_rows
    from cellmech.results.saved_run import load_run

    step = _step(by, query_at, raw_contrast)
    _check_output(format, out)
    if run:
        _check_stored(revision=revision, tables=tables, rows=rows, columns=columns, seed=seed, chat=chat)
        ranking = load_run(run).ranking(step)
    else:
        sizes = {"tables": tables, "questions": tables, "top": top}
        settings = _settings(rows, columns, seed=seed, format=table_format, chat=chat, **sizes)

        from cellmech.engine.backends.loading import load_model
        from cellmech.study.unsaved import UnsavedStudy

        loaded = load_model(model, backend, device, dtype, trust_remote_code=trust_remote_code, revision=revision)
        ranking = UnsavedStudy(loaded, settings).ranking(step)
    if raw_contrast:
        ranking = replace(ranking, provenance=ranking.provenance | {"ranked_by": "contrast"})
    top = len(ranking.top(top))
    _print(ranking_rows(ranking, top), format)
    try:
        stability = f"{ranking.stability(top)} of the top {top} are the same in two halves of the tables"
    except NoExamplesError:
        stability = "One table is too few to say how stable the ranking is"
    if ties := int((ranking.at(ranking.top(top))[ranking.ranked_by] == 0).sum()):
        stability = f"{ties} of the top {top} score 0, so their order means nothing"
    if ranking.ranked_by == "strength":
        print(_negative_diagonals(ranking, top), file=sys.stderr)
    print(f"Ranked by {ranking.ranked_by}; {ranking.counts()}. {stability}.", file=sys.stderr)
    if out:
        ranking.save(out)


def circuit(
    change: Annotated[str, Option(help="What the corrupt prompt changes: column, row or both.")] = "column",
    keep: Annotated[float, Option(help="The share of the logit difference that the heads must keep.")] = 0.8,
    protocol: Annotated[str, Option(help="swap, question or question-first.")] = "swap",
    unit: Annotated[str, Option(help="head, or head-region for heads at regions and the edges among them.")] = "head",
    controls: options.Controls = None,
    model: options.Model = options.DEFAULT_MODEL,
    run: Run = None,
    tables: options.Tables = None,
    format: Format = "table",
    out: Out = None,
    rows: options.Rows = None,
    columns: options.Columns = None,
    seed: options.Seed = 0,
    table_format: options.TableFormat = "markdown",
    chat: options.Chat = False,
    backend: options.Backend = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    trust_remote_code: options.Trust = False,
    revision: options.Revision = None,
) -> None:
    """Find a small set of heads that is enough for the lookup, and test it on held-out tables."""
    from cellmech.figures.registry import view
    from cellmech.results.nodes import node_rows
    from cellmech.results.ranking_files import ranking_rows
    from cellmech.results.result import Ranking
    from cellmech.results.saved_run import load_run

    check_choice("--change", change, ("column", "row", "both"))
    check_choice("--protocol", protocol, ("swap", "question", "question-first"))
    check_choice("--unit", unit, ("head", "head-region"))
    _check_output(format, out)
    found: Result
    if run:
        if unit != "head":
            raise InputError("A study's circuits are of whole heads; leave out --run to use --unit head-region.")
        _check_stored(
            revision=revision, tables=tables, rows=rows, columns=columns, seed=seed, chat=chat, controls=controls
        )
        found = load_run(run).ranking(f"{change}-circuit")
        if (keep, protocol) != (stored := (found.settings["keep"], found.settings["protocol"])):
            raise InputError(f"That study's circuit has --keep {stored[0]} --protocol {stored[1]}; leave out --run.")
    else:
        settings = _settings(rows, columns, tables=tables, seed=seed, format=table_format, chat=chat, controls=controls)

        from cellmech.analyses.pairs.circuit import check_keep
        from cellmech.engine.backends.loading import load_model
        from cellmech.study.unsaved import UnsavedStudy

        check_keep(keep)
        loaded = load_model(model, backend, device, dtype, trust_remote_code=trust_remote_code, revision=revision)
        found = UnsavedStudy(loaded, settings).circuit(change, protocol, keep, unit)
    _print(ranking_rows(found) if isinstance(found, Ranking) else node_rows(found), format)
    print(f"{view(found).finding(found)} Scores are necessities; {found.counts()}.", file=sys.stderr)
    if out:
        found.save(out)
