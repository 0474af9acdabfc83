"""Reading `study.json`, which says what a study's folder holds."""

import json
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any

from cellmech.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "study.json"

# What every version of a manifest holds. A dictionary stands for an object with those keys, and a type for a value.
_MODEL = {"layers": int, "heads": int, "revision": str | NoneType}
_MODEL |= dict.fromkeys(["name", "dtype", "backend", "device", "fingerprint", "checksum"], str)
_SETTINGS = {
    "chat": bool,
    "heads": str | NoneType,
    "swap_pairs": int | NoneType,
    "stage_two": list | NoneType,
    **dict.fromkeys(["preset", "format"], str),
    **dict.fromkeys(["tables", "questions", "controls", "seed", "top"], int),
    **dict.fromkeys(["rows", "columns", "files", "reading", "benchmarks"], list),
}
_ANALYSIS = dict.fromkeys(["title", "note", "status", "message"], str)
_SPLIT = {"rule": str, "choosing": list, "testing": list}


def _check(path: Path, found: Any, shape: Mapping[str, Any], within: str = "") -> None:
    """Refuse a part of a manifest that lacks a key of `shape`, or has a value of another type there."""
    for key, wanted in shape.items():
        nested = isinstance(wanted, dict)
        if not isinstance(found, dict) or key not in found or not isinstance(found[key], dict if nested else wanted):
            raise InputError(
                f"{path} is not a study's manifest: its {within}{key} is missing or damaged. Restore the file, or "
                "choose another folder."
            )
        if nested:
            _check(path, found[key], wanted, f"{within}{key}.")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read a study's manifest, and refuse one that is missing, damaged or from a newer version."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{folder} holds no study ({error.strerror}); give the --out of cellmech study.") from error
    except ValueError as error:
        raise InputError(f"{path} is not a study's manifest; choose another folder.") from error
    _check(path, manifest, {"format_version": int})
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}, from a newer cellmech; upgrade to read it.")
    _check(path, manifest, {"model": _MODEL, "settings": _SETTINGS, "analyses": {}})
    _check(path, manifest, {"analyses": dict.fromkeys(manifest["analyses"], _ANALYSIS)})
    if version == 1:
        # Format 1 had only one kind of values.
        manifest["settings"] = {"values": "typed"} | manifest["settings"]
    else:
        _check(path, manifest, {"settings": {"values": str}, "split": _SPLIT})
    return manifest
