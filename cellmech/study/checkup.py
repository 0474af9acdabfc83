"""What works on a model, for a user who is about to study it or to report a bug."""

import platform
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from importlib.metadata import version
from textwrap import fill
from typing import Any

import torch

from cellmech.analyses.lookups.accuracy import measure_accuracy
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.models import adapter_for, describe
from cellmech.engine.checking import packing_problem
from cellmech.engine.readouts.findings import READOUTS, finding, tolerance_for
from cellmech.engine.runner import Runner
from cellmech.errors import CellmechError, CellmechWarning
from cellmech.study.rehearsal import steps_not_applicable
from cellmech.tasks.lookup import generate

FORMAT_VERSION = 1
LOOKUPS, ROWS, COLUMNS = 8, 4, 4
# No further lookup is begun after this many seconds of them.
LOOKUP_SECONDS = 15
_PACKAGES = ("cellmech", "torch", "transformer-lens", "transformers")
_WIDTH = 100

Checkup = dict[str, Any]


def _model(model: Model) -> dict[str, Any]:
    wrapped = getattr(model, "original_model", None)
    architecture = model.cfg.original_architecture if wrapped is None else type(wrapped).__name__
    return describe(model) | {"architecture": architecture}


def _engine(model: Model) -> dict[str, Any]:
    runner = Runner(model)
    tokens = runner.encoder.encode(generate(1, ROWS, COLUMNS)[0].prompt).ids
    runner.check(tokens)
    if runner.packed:
        return {"name": "packed", "reason": f"packed runs of {len(tokens)} tokens match the model's own passes"}
    return {"name": "plain", "reason": packing_problem(runner.adapter, tokens)}


def _readouts(model: Model) -> dict[str, Any]:
    adapter, found = adapter_for(model), {}
    tolerance = tolerance_for(adapter)
    for name, readout in READOUTS.items():
        found[name] = finding(adapter, name)._asdict() | {"against": readout.against, "tolerance": tolerance}
    return found


def _accuracy(model: Model) -> dict[str, Any]:
    started, outcomes = time.perf_counter(), []
    with working_in(Workspace(Runner(model))):
        for lookup in generate(LOOKUPS, ROWS, COLUMNS):
            outcomes.append(measure_accuracy(model, [lookup]).data["outcome"].item())
            if time.perf_counter() - started > LOOKUP_SECONDS:
                break
    return {"right": outcomes.count("exact"), "asked": len(outcomes), "rows": ROWS, "columns": COLUMNS}


def _machine(model: Model) -> dict[str, Any]:
    device = adapter_for(model).device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    versions = {package: version(package) for package in _PACKAGES} | {"python": platform.python_version()}
    return {"device": str(device), "hardware": hardware, "system": platform.system(), "versions": versions}


def _model_lines(model: dict[str, Any]) -> list[str]:
    revision = f" at {model['revision']}" if model["revision"] else ""
    return [
        f"{model['name']}{revision}",
        f"{model['architecture']}, {model['layers']} layers of {model['heads']} heads, {model['dtype']}, "
        f"{model['backend']} backend, fingerprint {model['fingerprint']}",
    ]


def _engine_lines(engine: dict[str, Any]) -> list[str]:
    speed = "fast" if engine["name"] == "packed" else "one slow pass for each run"
    return [f"{engine['name']} ({speed}), because {engine['reason']}"]


def _readout_lines(readouts: dict[str, Any]) -> list[str]:
    lines = []
    for name, found in readouts.items():
        detail = found["reason"] or f"error {found['error']:.1e} against {found['against']}"
        lines.append(f"{name:<14}{found['status']:<16}{detail}")
    return lines


def _step_lines(reasons: dict[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason].append(name)
    lines = []
    for reason, names in by_reason.items():
        listed = fill(", ".join(names), _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        lines += [reason, *listed.splitlines()]
    return lines or ["none"]


def _accuracy_lines(accuracy: dict[str, Any]) -> list[str]:
    size = f"{accuracy['rows']} x {accuracy['columns']}"
    return [f"{accuracy['right']} of {accuracy['asked']} lookups exactly right, in {size} tables"]


def _machine_lines(machine: dict[str, Any]) -> list[str]:
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    return [f"{machine['device']} ({machine['hardware']}), {machine['system']}", versions]


# Each part of a checkup: how it is measured, its heading, and how it is written.
_PARTS: dict[str, tuple[Callable[[Model], Any], str, Callable[[Any], list[str]]]] = {
    "model": (_model, "Model", _model_lines),
    "engine": (_engine, "Engine", _engine_lines),
    "readouts": (_readouts, "Readouts", _readout_lines),
    "not_applicable": (steps_not_applicable, "Steps that do not apply", _step_lines),
    "accuracy": (_accuracy, "Accuracy", _accuracy_lines),
    "machine": (_machine, "Machine", _machine_lines),
}


def check_model(model: Model) -> Checkup:
    """Measures each part of a checkup. One that ends in an error is None, and its message is under `failed`."""
    checkup: Checkup = {"format_version": FORMAT_VERSION}
    failed = {}
    with warnings.catch_warnings():
        # They would only repeat what the checkup says.
        warnings.simplefilter("ignore", CellmechWarning)
        for part, (measure, _, _) in _PARTS.items():
            try:
                checkup[part] = measure(model)
            except Exception as error:
                cause = " ".join(str(error).split())
                checkup[part] = None
                failed[part] = cause if isinstance(error, CellmechError) else f"{type(error).__name__}: {cause}"
    return checkup | {"failed": failed}


def checkup_text(checkup: Checkup) -> str:
    """Writes a checkup for a terminal."""
    lines = []
    for part, (_, heading, write) in _PARTS.items():
        own = [f"failed: {checkup['failed'][part]}"] if part in checkup["failed"] else write(checkup[part])
        lines += [heading, *(f"  {line}" for line in own)]
    return "\n".join(lines)
