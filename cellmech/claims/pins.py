"""Pinned verdicts: what a study said once, for a later one to keep to.

A pin is an entry of `cellmech claims --format json`. Only its `name` and its `verdict` or `status` are needed.
"""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, get_args

from cellmech.claims.registry import CLAIMS
from cellmech.claims.verdicts import FORMAT_VERSION, Status
from cellmech.errors import (
    AnalysisFailedError,
    InconclusiveError,
    InputError,
    NotApplicableError,
    NotRunError,
    check_choice,
    suggest,
)
from cellmech.files import as_path
from cellmech.results.mechanism import MECHANISM_STEPS, MECHANISMS
from cellmech.results.saved_run import Evidence

Entry = dict[str, Any]
_REMEDY = "write it with cellmech claims DIR --format json"


def mechanism_entry(evidence: Evidence, name: str) -> Entry:
    """Gives a mechanism step's finding in the form of a claim's verdict. A step that crashed is an error."""
    try:
        found = evidence[name].provenance
        status, reason = found["mechanism"], found["finding"]
    except AnalysisFailedError:
        raise
    except NotRunError as error:
        status, reason = "not run", str(error)
    except (InconclusiveError, NotApplicableError) as error:
        status, reason = "unclear", str(error)
    verdict = "unclear" if status == "not run" else status
    return {"name": name, "verdict": verdict, "status": status, "reason": reason, "format_version": FORMAT_VERSION}


def _status(entry: Entry) -> str:
    """Gives the verdict that an entry pins. Its `status` differs from that only where nothing was run."""
    if entry.get("status") == "not run" and entry.get("verdict") in (None, "inconclusive", "unclear"):
        return "not run"
    return str(entry.get("verdict", entry.get("status")))


def _check_entry(path: str | Path, entry: Any) -> None:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise InputError(f"Each entry of {path} needs a name and a verdict; {_REMEDY}.")
    name, names = entry["name"], [*MECHANISM_STEPS, *CLAIMS]
    if str(entry.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise InputError(f"{path} has the format of a newer cellmech; upgrade to read it.")
    if name not in names:
        raise InputError(f"{path} pins {name!r}, and there is no such claim.{suggest(name, names)}")
    choices = (*MECHANISMS, "not run") if name in MECHANISM_STEPS else get_args(Status)
    check_choice(f"In {path}, the verdict on {name}", _status(entry), choices)
    if "status" in entry and _status(entry) != entry["status"] != "not run":
        raise InputError(f"In {path}, the verdict and the status of {name} differ; make them agree.")


def _without_repeats(path: str | Path, fields: list[tuple[str, Any]]) -> Entry:
    """Refuses two entries that an edit has run together, of which JSON would keep only the second."""
    for key, count in Counter(key for key, _ in fields).items():
        if count > 1:
            raise InputError(f"An entry of {path} has {key!r} twice; give each claim its own braces.")
    return dict(fields)


def read_pins(path: str | Path) -> dict[str, Entry]:
    """Reads pins by name. An entry that was not run pins nothing, and is left out."""
    try:
        entries = json.loads(as_path(path).read_bytes(), object_pairs_hook=partial(_without_repeats, path))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); {_REMEDY}.") from error
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not JSON ({error}); {_REMEDY}.") from error
    if not isinstance(entries, list):
        raise InputError(f"{path} must hold a list of verdicts; {_REMEDY}.")
    pins: dict[str, Entry] = {}
    for entry in entries:
        _check_entry(path, entry)
        if entry["name"] in pins:
            raise InputError(f"{path} pins {entry['name']} twice; remove one of them.")
        if _status(entry) != "not run":
            pins[entry["name"]] = entry
    if not pins:
        raise InputError(f"{path} pins no verdict, so the tests could not fail; run a study first, and {_REMEDY}.")
    return pins


def _number(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, int | float) else "none"


def _in_words(entry: Entry) -> str:
    """Writes an entry's verdict with its reason and the numbers of its checks, as far as it has them."""
    lines = [_status(entry)]
    if entry.get("reason"):
        lines.append(str(entry["reason"]))
    for check in entry.get("checks") or ():
        value, low, high = (_number(check.get(part)) for part in ("value", "low", "high"))
        side = "above" if "above" in check else "below"
        lines.append(f"{check.get('label')}: {value} [{low}, {high}], must be {side} {_number(check.get(side))}")
    return "\n    ".join(lines)


def departure(pin: Entry, evidence: Evidence) -> list[str]:
    """Judges a pinned name again. If it departs from the pin, gives lines that show both, and otherwise none."""
    name = pin["name"]
    if name in MECHANISM_STEPS:
        now = mechanism_entry(evidence, name)
    else:
        verdict = CLAIMS[name].judge(evidence)
        if verdict.broken:
            return [str(verdict)]
        now = verdict.to_json()
    if _status(now) == _status(pin):
        return []
    return [f"{name} has changed.", f"  pinned: {_in_words(pin)}", f"  now: {_in_words(now)}"]
