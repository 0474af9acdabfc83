"""Opening a study's folder for writing, without ever mixing two studies."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from cellmech.errors import InputError
from cellmech.files import check_writable, write_text
from cellmech.results.manifest import FORMAT_VERSION, MANIFEST, read_manifest
from cellmech.study.settings import EXTENT, PRESETS, Settings, grown_preset, settings_for
from cellmech.tasks.splits import Rule, Sides

REPORT = "report.html"
SAME_MODEL = ("dtype", "backend", "checksum")


def _refuse_differences(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    for name, value in json.loads(json.dumps(wanted)).items():
        if stored.get(name) != value:
            difference = f"its {name} is {stored.get(name)}, not {value}"
            raise InputError(f"{folder} holds a different study ({difference}); choose another --out.")


def _refuse_another_commit(folder: Path, stored: Mapping[str, Any], loaded: Mapping[str, Any]) -> None:
    """Refuses a commit with other weights, and names the one to ask for. One that changes only a model card passes."""
    commit = stored["revision"]
    if commit and commit != loaded["revision"] and stored["checksum"] != loaded["checksum"]:
        remedy = f"pass --revision {commit}, or choose another --out"
        raise InputError(f"{folder} holds a study of another revision of {stored['name']}; {remedy}.")


def check_folder(folder: Path, settings: Settings, model_name: str, writing: bool = False) -> dict[str, Any] | None:
    """Checks all that can be checked before a model is loaded, and returns the manifest already there, if any."""
    if writing:
        check_writable(folder / MANIFEST)
    if not (folder / MANIFEST).exists():
        if taken := [name for name in (REPORT, "results") if (folder / name).exists()]:
            raise InputError(f"{folder} already holds {taken[0]}, but no study; choose another --out.")
        return None
    manifest = read_manifest(folder)
    stored = {"model": manifest["model"]["name"]} | manifest["settings"]
    stored["preset"] = grown_preset(stored["preset"])
    _refuse_differences(folder, stored, {"model": model_name} | settings.identity())
    return manifest


def settings_in(folder: Path, preset: str, forget: Collection[str] = (), **changes: Any) -> Settings:
    """Returns a preset with changes.

    A setting for how much to do that is not given stays as the folder's study had it, unless it is one to `forget`.
    A brief study grows into a quick one, and a quick one never shrinks.
    """
    if (folder / MANIFEST).is_file():
        manifest = read_manifest(folder)
        stored = manifest["settings"]
        # Until an analysis has finished, a mistyped number can be taken back.
        begun = any(entry["status"] == "done" for entry in manifest["analyses"].values())
        if begun and (changes.get("tables") or stored["tables"]) < stored["tables"]:
            remedy = "ask for at least as many, or choose another --out"
            raise InputError(f"{folder} holds a different study, of {stored['tables']} tables; {remedy}.")
        if (stored["preset"], preset) == ("quick", "brief"):
            preset = "quick"
        if (stored["preset"], preset) == ("brief", "quick"):
            stored |= {name: max(stored[name], getattr(PRESETS[preset], name)) for name in ("tables", "swap_pairs")}
        changes |= {name: _frozen(stored[name]) for name in EXTENT if not changes.get(name) and name not in forget}
    return settings_for(preset, **changes)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def split_rule_in(folder: Path) -> Rule:
    """Returns the rule that divides the tables of the folder's study, which keeps the one that it began with."""
    if not (folder / MANIFEST).is_file():
        return "dealt"
    return Sides.stored_in(read_manifest(folder)).rule


class Briefing(NamedTuple):
    """What a worker has loaded and read. `inputs` has a digest for each setting that names files."""

    settings: Settings
    model: dict[str, Any]
    inputs: dict[str, str]
    notices: list[str]
    split: dict[str, Any]

    def manifest(self) -> dict[str, Any]:
        """Returns the manifest of this study before any analysis has run."""
        return {"format_version": FORMAT_VERSION, **self._asdict(), "settings": asdict(self.settings), "analyses": {}}


def open_manifest(folder: Path, briefing: Briefing) -> tuple[dict[str, Any], list[str]]:
    """Returns the manifest to go on with, and the settings that differ from those of the analyses in it."""
    settings, model, inputs = briefing.settings, briefing.model, briefing.inputs
    earlier = check_folder(folder, settings, model["name"])
    manifest = briefing.manifest()
    if not earlier:
        return manifest, []
    _refuse_another_commit(folder, earlier["model"], model)
    _refuse_differences(folder, earlier["model"], {key: model[key] for key in SAME_MODEL})
    changed = [name for name in EXTENT if _frozen(earlier["settings"][name]) != getattr(settings, name)]
    changed += [name for name in inputs if earlier.get("inputs", {}).get(name) != inputs[name]]
    if settings.files and "tables" in changed:
        # Questions about the user's files are the first of the lookups.
        changed.append("questions")
    return manifest | {"analyses": earlier["analyses"]}, changed


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    write_text(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")
