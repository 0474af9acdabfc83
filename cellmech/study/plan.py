"""Every analysis that a study can run, cheapest first, and which of them a command asks for."""

from collections.abc import Collection, Sequence

from cellmech.errors import InputError
from cellmech.study import cell_location, closer_look
from cellmech.study.settings import Settings
from cellmech.study.steps import Step

STEPS: dict[str, Step] = {step.name: step for step in (*cell_location.STEPS, *closer_look.STEPS)}
PAPERS = {
    "cell-location": [step.name for step in cell_location.STEPS],
    "closer-look": [step.name for step in closer_look.STEPS],
}


def outdated_by(changed: Collection[str]) -> set[str]:
    """The analyses whose saved results no longer answer the study, once these settings have changed.

    The number of swap pairs outdates nothing: each map states its own.
    """
    lookups, questions = map(set, PAPERS.values())
    readers = {
        "tables": lookups,
        "top": set(STEPS),
        "controls": {name for name in lookups if name.endswith(("ablation", "patching"))},
        "stage_two": {"steering-vectors", "steering"},
        "heads": {"given-ablation"},
        "questions": questions,
        "benchmarks": questions,
    }
    names = {name for setting in changed for name in readers.get(setting, ())}
    return names | {step.name for step in STEPS.values() if names & set(step.needs)}


def matching(words: Sequence[str]) -> list[str]:
    """A word names one analysis, one paper's, or all that have it in their name: `ablation`, `stages`, `heads`."""
    names = []
    for word in words:
        found = [word] if word in STEPS else [name for name in STEPS if f"-{word}-" in f"-{name}-"]
        found = PAPERS.get(word, found)
        if not found:
            raise InputError(f"There is no analysis {word!r}. Choose from {', '.join(STEPS)}.")
        names += found
    return names


def plan(settings: Settings, only: Sequence[str] = (), skip: Sequence[str] = ()) -> list[Step]:
    """The chosen steps and all that they need, in order. Accuracy always runs, since verdicts rest on it."""
    offered = matching(only) if only else list(STEPS)
    chosen = {name for name in offered if name in only or STEPS[name].wanted(settings)}
    chosen = (chosen or set(offered)) - set(matching(skip)) | {"accuracy"}
    for step in reversed(STEPS.values()):
        if step.name in chosen:
            chosen.update(step.needs)
    return [step for step in STEPS.values() if step.name in chosen]
