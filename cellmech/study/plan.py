"""Every analysis that a study can run, cheapest first, and which of them a command asks for."""

from collections.abc import Collection, Sequence

from cellmech.errors import InputError
from cellmech.study.settings import Settings
from cellmech.study.step import Step
from cellmech.study.steps import cell_location, circuits, closer_look

STEPS: dict[str, Step] = {step.name: step for step in (*cell_location.STEPS, *closer_look.STEPS, *circuits.STEPS)}
PAPERS = {
    "cell-location": [step.name for step in cell_location.STEPS],
    "closer-look": [step.name for step in closer_look.STEPS],
}


def outdated_by(changed: Collection[str]) -> set[str]:
    """The analyses whose saved results no longer answer the study, once these settings have changed.

    The number of swap pairs outdates nothing here: each map states its own.
    """
    lookups, questions = map(set, PAPERS.values())
    searches = {step.name for step in circuits.STEPS}
    readers = {
        "tables": lookups | searches,
        "top": set(STEPS),
        "files": set(STEPS),
        "controls": {name for name in lookups if name.endswith(("ablation", "patching"))} | searches,
        "stage_two": {"steering-vectors", "steering"},
        "heads": {"given-ablation"},
        "questions": questions,
        "benchmarks": questions,
    }
    return built_on({name for setting in changed for name in readers.get(setting, ())})


def built_on(names: Collection[str]) -> set[str]:
    """These analyses, and all that need them."""
    found = set(names)
    for step in STEPS.values():
        found |= {step.name} if found & set(step.needs) else set()
    return found


def takes_turn_after(step: Step) -> set[str]:
    """What it needs, and earlier steps that read the same records, which would otherwise be made twice at once."""
    sharing = (
        matching(["binding", "alignment"]),
        [name for name in matching(["index"]) if name.endswith("heads")],
        ["column-ablation", "row-ablation"],
        [name for name in PAPERS["closer-look"] if name not in ("retrieval-heads", "table-masking")],
    )
    return {*step.needs, *(name for own in sharing if step.name in own for name in own[: own.index(step.name)])}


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
    chosen = set()
    for offered in [matching([word]) for word in only] or [list(STEPS)]:
        chosen |= {name for name in offered if STEPS[name].wanted(settings)} or set(offered)
    return with_needs(chosen - set(matching(skip)) | {"accuracy"})


def with_needs(names: Collection[str]) -> list[Step]:
    chosen = set(names)
    for step in reversed(STEPS.values()):
        if step.name in chosen:
            chosen.update(step.needs)
    return [step for step in STEPS.values() if step.name in chosen]
