"""Which steps a command asks for, in which order they run, and which of them a changed setting outdates."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cellmech.errors import InputError, suggest
from cellmech.results.mechanism import MECHANISM_STEPS
from cellmech.study.settings import Settings
from cellmech.study.step import PAPERS, Step
from cellmech.study.steps import collect_steps

STEPS: dict[str, Step] = collect_steps()

# A result made under another value of these stays valid, since it states its own.
_STATED_BY_RESULTS = {"swap_pairs"}


def affected_by(changed: Collection[str]) -> set[str]:
    """Names the steps that would give another result once these settings have changed."""
    if "files" in changed:
        return set(STEPS)
    return built_on({step.name for step in STEPS.values() if set(step.reads) & set(changed)})


def outdated_by(changed: Collection[str]) -> set[str]:
    """Names the steps whose saved results no longer answer the study once these settings have changed."""
    return affected_by(set(changed) - _STATED_BY_RESULTS)


def corrected_since(analyses: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Names the steps in a manifest that an older method made, and all that are built on them."""
    made = {name: entry.get("revision", 1) for name, entry in analyses.items() if name in STEPS}
    return built_on({name for name, revision in made.items() if revision < STEPS[name].revision})


def built_on(names: Collection[str]) -> set[str]:
    """Names these steps, and all that need them."""
    found = set(names)
    for step in STEPS.values():
        if found & set(step.needs):
            found.add(step.name)
    return found


def takes_turn_after(step: Step) -> set[str]:
    """Names the steps that it needs, and earlier ones whose records it shares, lest those be made twice at once."""
    earlier = list(STEPS.values())[: list(STEPS).index(step.name)]
    return {*step.needs, *(other.name for other in earlier if step.shares and other.shares == step.shares)}


def _named_by(word: str) -> list[str]:
    if word in STEPS:
        return [word]
    if word in PAPERS:
        return [step.name for step in STEPS.values() if step.paper == word]
    return [name for name in STEPS if f"-{word}-" in f"-{name}-"]


def check_analysis(name: str) -> None:
    """Refuses a name that no step has, and suggests the nearest."""
    if name not in STEPS:
        raise InputError(f"There is no analysis {name!r}.{suggest(name, STEPS)} Choose from {', '.join(STEPS)}.")


def matching(words: Sequence[str]) -> list[str]:
    """Names the steps that some words stand for: one step, one paper's, or all that have the word in their name."""
    names = []
    for word in words:
        found = _named_by(word)
        if not found:
            check_analysis(word)
        names += found
    return names


def brief_steps() -> list[str]:
    return [step.name for step in STEPS.values() if step.brief]


def plan(settings: Settings, only: Sequence[str] = (), skip: Sequence[str] = ()) -> list[Step]:
    """Lists the chosen steps in order, with all that they need and those that always run."""
    chosen = set()
    for offered in [matching([word]) for word in only] or [list(STEPS)]:
        wanted = {name for name in offered if STEPS[name].wanted(settings)}
        chosen |= wanted or set(offered)
    chosen -= set(matching(skip))
    steps = with_needs(chosen | {step.name for step in STEPS.values() if step.always})
    if settings.preset == "brief":
        # Its user is waiting for the finding, and the accuracy can as well reuse the mechanism's passes.
        steps.sort(key=lambda step: step.name not in MECHANISM_STEPS)
    return steps


def with_needs(names: Collection[str]) -> list[Step]:
    """Lists these steps in order, with all that they need."""
    chosen = set(names)
    for step in reversed(STEPS.values()):
        if step.name in chosen:
            chosen.update(step.needs)
    return [step for step in STEPS.values() if step.name in chosen]
