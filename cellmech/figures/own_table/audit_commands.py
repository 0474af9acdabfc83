"""The commands that follow an audit. Each reads the sheet as the audit did, and so gives the model the same text."""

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


def _file_word(file: str) -> str:
    return shell_word(f"./{file}" if file.startswith("-") else file)


def table_command(result: Result, layout: str = "LAYOUT") -> str:
    """Gives the command that writes the sheet as it was tested. Records begin with the key, so `--key` matters."""
    source = result.provenance["source"]
    flags = _flags(source["reading"] | {"to": layout})
    return " ".join(["cellmech table", _file_word(source["file"] or "FILE"), *flags])


def remedy(result: Result) -> str | None:
    """Gives the command that writes the sheet's file in the advised layout, if there is one."""
    advice = result.provenance["advice"]
    if advice["status"] == "helps" and advice["layout"] in LAYOUTS and result.provenance["source"]["file"]:
        return table_command(result, advice["layout"])
    return None


def can_explain(result: Result, layout: str) -> bool:
    """Says whether the sheet, in this layout, is within the limits of `explain`."""
    return layout not in result.provenance.get("too_long_to_explain", ())


def explain_parts(result: Result, layout: str, row: str, column: str) -> list[str]:
    """Gives the parts of the command that explains one cell with the same model and prompt, to be joined by spaces.

    A table that came from no file, or a format of the user's own, can only be explained from Python.
    """
    settings, source, model = result.settings, result.provenance["source"], result.provenance["model"]
    prompt = {"template": settings["template"], "chat": settings["chat"]}
    if source["file"] is None or layout not in LAYOUTS:
        given = {"row": row, "column": column} | source["reading"] | prompt
        arguments = [f"{name}={value!r}," for name, value in given.items() if value]
        table = "table" if source["file"] is None else repr(source["file"])
        return [f"cm.explain(model, {table},", *arguments, f"format={repr(layout) if layout in LAYOUTS else '...'})"]
    loading = {"model": model["name"], "revision": model.get("asked_revision") or None, "dtype": model["dtype"]}
    asked = {"row": row, "column": column, "table_format": layout}
    return [
        "cellmech explain",
        _file_word(source["file"]),
        *_flags(asked | source["reading"] | loading | source["loading"] | prompt),
    ]
