"""The command line. Every command imports its work late, so that `--help` answers at once."""

import os
import sys
import warnings
from _thread import interrupt_main
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from threading import Timer
from typing import Any

import typer

from cellmech.cli import audit, check, explain, export, heads, runs, study, tables
from cellmech.errors import CellmechError
from cellmech.files import as_path


def _expanded(value: Any) -> Any:
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return as_path(value) if isinstance(value, Path) else value


def _with_home_expanded(command: Callable[..., Any]) -> Callable[..., Any]:
    """Expands the `~` in a command's paths, which a shell leaves alone in `--out=~/x`."""

    @wraps(command)
    def run(**arguments: Any) -> Any:
        return command(**{name: _expanded(value) for name, value in arguments.items()})

    return run


app = typer.Typer(
    help="See how a language model reads a table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    audit.audit,
    explain.explain,
    check.check,
    study.study,
    heads.heads,
    heads.circuit,
    runs.claims,
    runs.report,
    export.export,
    tables.table,
    tables.generate,
):
    app.command()(_with_home_expanded(command))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def _hearing_ctrl_c() -> Iterator[None]:
    """Within the block, a Ctrl-C that lands in a finaliser is raised again, where Python would print and drop it."""
    usual = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            Timer(0.01, interrupt_main).start()
        else:
            usual(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and gives its exit status. A user's mistake is one line on stderr."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    with warnings.catch_warnings(), _hearing_ctrl_c():
        warnings.showwarning = _show_warning
        try:
            return app(arguments, prog_name="cellmech", standalone_mode=False) or 0
        except CellmechError as error:
            print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
            return 1
        except typer.TyperException as error:
            print(f"error: {error.format_message()}", file=sys.stderr)
            return 2
