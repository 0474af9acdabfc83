"""The steps of a study. Each module here lists its own in `STEPS`, and needs no other mention."""

import pkgutil
from collections.abc import Iterable
from importlib import import_module

from cellmech.study.step import Step


def in_order(steps: Iterable[Step]) -> dict[str, Step]:
    """Orders steps by their turns, and refuses a repeated name or a step that comes before one that it needs."""
    ordered: dict[str, Step] = {}
    for step in sorted(steps, key=lambda step: step.turn):
        if step.name in ordered:
            raise ValueError(f"Two steps are named {step.name}.")
        if missing := set(step.needs) - set(ordered):
            raise ValueError(f"{step.name} needs {', '.join(sorted(missing))}, which must have an earlier turn.")
        ordered[step.name] = step
    return ordered


def collect_steps() -> dict[str, Step]:
    """Returns the steps of every module in this package, by name and in order."""
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return in_order(step for module in modules for step in module.STEPS)
