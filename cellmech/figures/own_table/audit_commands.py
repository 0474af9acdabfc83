"""The command that explains one cell of an audit, with the same model and the same prompt."""

import shlex
import unicodedata
from typing import Any

from cellmech.results.result import Result
from cellmech.tables.layouts import LAYOUTS


def _is_control(character: str) -> bool:
    return unicodedata.category(character) == "Cc"


def shell_word(text: str) -> str:
    """Quotes text as one word for a shell. A terminal would obey a pasted control character, so those are spelt out."""
    if not any(_is_control(character) and character != "\n" for character in text):
        return shlex.quote(text)
    spelt = []
    for character in text:
        if _is_control(character) or character in "\\'!":
            spelt += [f"\\x{byte:02x}" for byte in character.encode()]
        else:
            spelt.append(character)
    return f"$'{''.join(spelt)}'"


def _flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags.append(f"{flag} {shell_word(str(value))}")
    return flags


def explain_parts(result: Result, layout: str, row: str, column: str) -> list[str]:
    """Gives the parts of the command, to be joined by spaces.

    A table that came from no file, or a format of the user's own, can only be explained from Python.
    """
    settings, source, model = result.settings, result.provenance["source"], result.provenance["model"]
    prompt = {"template": settings["template"], "chat": settings["chat"]}
    if source["file"] is None or layout not in LAYOUTS:
        given = {"row": row, "column": column} | source["reading"] | prompt
        arguments = [f"{name}={value!r}," for name, value in given.items() if value]
        table = "table" if source["file"] is None else repr(source["file"])
        return [f"cm.explain(model, {table},", *arguments, f"format={repr(layout) if layout in LAYOUTS else '...'})"]
    file = f"./{source['file']}" if source["file"].startswith("-") else source["file"]
    loading = {"model": model["name"], "revision": model.get("asked_revision") or None, "dtype": model["dtype"]}
    asked = {"row": row, "column": column, "table_format": layout}
    return [
        "cellmech explain",
        shell_word(file),
        *_flags(asked | source["reading"] | loading | source["loading"] | prompt),
    ]
