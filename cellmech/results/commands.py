"""The command and the settings with which a saved study goes further."""

import math
import shlex
from collections.abc import Mapping
from typing import Any

from cellmech.results.result import Result
from cellmech.results.saved_run import Evidence, SavedRun

# Settings that are left out of a command while they have these values, which are the command's own defaults.
_DEFAULTS = {"preset": "quick", "seed": 0, "values": "typed", "table_format": "markdown"}
DEEPER_TABLES = 48


def as_flags(settings: Mapping[str, Any]) -> str:
    """Write settings as a command's flags, quoted for a shell."""
    return " ".join(f"--{name.replace('_', '-')} {shlex.quote(str(value))}" for name, value in settings.items())


def study_command(evidence: Evidence, out: str | None = None, **more: str) -> str | None:
    """Write the command that resumes a saved study, with `more` flags. Evidence that has no folder has no command.

    It repeats all that makes it this study, since the folder would refuse another. Unless `out` is given, the folder's
    path is absolute: from another directory a relative one would begin a new study.
    """
    if not isinstance(evidence, SavedRun):
        return None
    model, settings = evidence.manifest["model"], evidence.manifest["settings"]
    flags = {"model": model["name"], "dtype": model["dtype"], "out": out or evidence.folder.resolve()}
    if "asked_revision" in model:
        flags["revision"] = model["asked_revision"]
    flags |= {axis: "{}-{}".format(*settings[axis]) for axis in ("rows", "columns")}
    chosen = {name: settings[name] for name in ("preset", "seed", "values")} | {"table_format": settings["format"]}
    chosen |= {name: more.pop(name) for name in chosen.keys() & more.keys()}
    flags |= {name: value for name, value in chosen.items() if value != _DEFAULTS[name]}
    words = ["cellmech study", as_flags(flags | dict(settings["reading"]))]
    words += [as_flags({"from": file}) for file in settings["files"]]
    if settings["chat"]:
        words.append("--chat")
    return " ".join([*words, as_flags(more)])


def deeper_command(run: SavedRun, out: str | None = None) -> str | None:
    """Write the command that grows a brief study into a quick one, or None for any other study.

    Its tables are at least as many as the brief study's stopping rule can reach, so that no finding rests on fewer.
    """
    settings = run.manifest["settings"]
    if settings["preset"] != "brief":
        return None
    return study_command(run, out, preset="quick", tables=str(max(DEEPER_TABLES, settings["tables"])))


def _grown_for(run: SavedRun, name: str, result: Result, growth: float) -> dict[str, int]:
    """Return the settings that give one analysis `growth` times its examples."""
    settings, reads = run.manifest["settings"], run.manifest["analyses"].get(name, {}).get("reads", ())
    if "questions" in reads:
        questions = math.ceil(growth * settings["questions"])
        # Questions about the user's files are the first of the lookups.
        return {"questions": questions, "tables": questions} if settings["files"] else {"questions": questions}
    most = settings["swap_pairs"]
    # An analysis that used more examples than that was not thinned by it.
    if "swap_pairs" in reads and most and result.data.sizes["example"] <= most:
        pairs = math.ceil(growth * most)
        # Some analyses take their pairs from the held-out half.
        return {"swap_pairs": pairs, "tables": 2 * pairs}
    return {"tables": math.ceil(growth * settings["tables"])} if "tables" in reads else {}


def grown_settings(evidence: Evidence, results: Mapping[str, Result], growth: float) -> dict[str, int]:
    """Return the settings that must rise, to give these results `growth` times their examples.

    Scaling a setting allows for held-out halves and exclusions, which take the same share of a larger study. A study
    whose manifest does not say which settings each analysis reads gives none.
    """
    if not isinstance(evidence, SavedRun):
        return {}
    grown: dict[str, int] = {}
    for name, result in results.items():
        for setting, value in _grown_for(evidence, name, result, growth).items():
            if value > grown.get(setting, evidence.manifest["settings"][setting]):
                grown[setting] = value
    return grown
