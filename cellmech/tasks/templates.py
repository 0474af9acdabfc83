"""Question templates: the wording around the names of the asked column and row."""

from collections.abc import Iterable
from functools import lru_cache
from string import Formatter

from cellmech.errors import InputError, check_choice

TEMPLATES = (
    "What is the {column} for {row}?",
    "According to the table, what is the value of {column} for {row}?",
    "Which {column} is listed for {row}?",
    "Look up the {column} of {row}.",
)

Template = int | str
"""The number of a built-in template, or the text of one of the user's own."""


@lru_cache(maxsize=1024)
def parts_of(template: Template) -> tuple[tuple[str, str | None], ...]:
    """Cut a template into stretches of text, each with the name that follows it: `"column"`, `"row"` or none."""
    if not isinstance(template, str):
        check_choice("template", template, range(len(TEMPLATES)))
        template = TEMPLATES[template]
    try:
        parsed = list(Formatter().parse(template))
    except ValueError:
        parsed = []
    places = sorted((name, spec, conversion or "") for _, name, spec, conversion in parsed if name is not None)
    if places != [("column", "", ""), ("row", "", "")]:
        raise InputError(
            f"The template {template!r} must hold {{column}} once and {{row}} once, and no other braces; "
            "write {{ or }} for a brace of its own."
        )
    return tuple((text, name) for text, name, _, _ in parsed)


def listed_templates(templates: str | Iterable[str] | None) -> list[Template]:
    """List the templates to draw from, which are the built-in ones unless some are given, and check them all."""
    if templates is None:
        return list(range(len(TEMPLATES)))
    several = isinstance(templates, Iterable) and not isinstance(templates, str)
    given: list = list(templates) if several else [templates]
    if not given or not all(isinstance(template, str) for template in given):
        raise InputError(f"templates must be one or more texts, such as {TEMPLATES[0]!r}; got {given!r}.")
    for template in given:
        parts_of(template)
    return given
