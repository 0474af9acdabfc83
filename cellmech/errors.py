"""Every error and warning of cellmech's own. A message is one line: the cause, then the remedy."""

from collections.abc import Collection
from difflib import get_close_matches


class CellmechError(Exception):
    """The base of all of cellmech's errors."""


class InputError(CellmechError, ValueError):
    """An argument, table or file that cannot be used as given."""


class ModelError(CellmechError):
    """A model that cannot be loaded, or that did not do what it was asked to."""


class NoExamplesError(CellmechError):
    """Too few examples were given, or too few were left after exclusions."""


class NotApplicableError(CellmechError):
    """The analysis asks about something that this model does not have, such as RoPE or experts."""


class ReadoutError(NotApplicableError):
    """Something that is rebuilt from a model's parts, such as its attention, is not shown to be the model's own."""


class InconclusiveError(CellmechError):
    """Something that an analysis or a claim builds on was not measured, or did not show."""


class NotRunError(InconclusiveError):
    """An analysis that a claim builds on was never run, or its saved result lacks what the claim reads."""

    def __init__(self, analysis: str, message: str | None = None) -> None:
        super().__init__(message or f"{analysis} was not run")
        self.analysis = analysis


class TooFewTablesError(InconclusiveError):
    """A check was measured on fewer tables than a verdict needs."""

    def __init__(self, tables: int, needed: int) -> None:
        super().__init__(f"measured on {tables} {'table' if tables == 1 else 'tables'}, and a verdict needs {needed}")
        self.tables, self.needed = tables, needed


class AnalysisFailedError(InconclusiveError):
    """An analysis that a claim builds on ended in an error."""


class CellmechWarning(UserWarning):
    """Something changed how a result was computed, or how far it can be trusted."""


class Excluded(InputError):
    """One example cannot be used. Its message is the reason, under which a result counts it."""


def suggest(name: object, choices: Collection[object]) -> str:
    """Ask whether the nearest of `choices` was meant, as a sentence to append. It is empty if none is near."""
    nearest = get_close_matches(str(name)[:200].lower(), [str(choice) for choice in choices], n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a `value` that is not among `choices`, with a message that lists them."""
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise InputError(f"{name} cannot be {value!r}. Choose from {listed}.{suggest(value, choices)}")
