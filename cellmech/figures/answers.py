"""The five questions with which a report opens, answered in plain words."""

import math
from dataclasses import dataclass, replace

from cellmech.claims.summary import MOVERS, Accuracy, Mechanism, Movers, Summary, summarise
from cellmech.figures.charts import counted, layer_span, listing
from cellmech.results.commands import study_command
from cellmech.results.intervals import FEWEST_TABLES, Interval
from cellmech.results.mechanism import ADDRESSES
from cellmech.results.saved_run import STAGE_MAP, Evidence, SavedRun
from cellmech.tasks.axes import Axis

QUESTIONS = {
    "accuracy": "Can it find a cell?",
    "row": "How does it find the row?",
    "column": "How does it find the column?",
    "stages": "In which layers?",
    "movers": "Which heads move the answer?",
}
SOURCES = {
    "accuracy": "accuracy",
    "row": "row-mechanism",
    "column": "column-mechanism",
    "stages": STAGE_MAP,
    "movers": MOVERS,
}
_MEANS = {
    "position": "By its position in the table.",
    "name": "By its name.",
    "meaning": "By the kind of values that it holds.",
    "name or by meaning": "By its name or by the kind of its values; the test cannot say which.",
    "a mix of position and name": "Partly by its position, and partly by its name.",
    "a mix of name and meaning": "Partly by its name, and partly by the kind of its values.",
}
_VALUES = {"typed": "values that fit their headers", "mixed": "values that do not fit their headers"}
_ABSENT = {
    "waiting": "not finished yet",
    "failed": "the analysis failed",
    "skipped": "no result",
    "not applicable": "does not apply",
}
_NAMED_MOVERS = 3


@dataclass(frozen=True)
class Answer:
    """`text` answers in a sentence, `short` in a table's cell, and `detail` gives the numbers behind both."""

    question: str
    text: str
    short: str
    detail: str = ""
    measured: bool = True
    sample: str = ""
    """How many tables it rests on, such as "24 tables"."""
    command: str | None = None
    """What would run the missing analysis."""


def percent(share: Interval) -> str:
    """Writes a share as "86% [76, 93]", or without the brackets if it has no interval."""
    if math.isnan(share.low):
        return f"{share.value:.0%}"
    return f"{share.value:.0%} [{100 * share.low:.0f}, {100 * share.high:.0f}]"


def _ability(accuracy: Accuracy) -> str:
    if accuracy.beats_chance is None:
        return "There are too few tables to tell."
    if accuracy.exact.high < 0.5 <= accuracy.right_cell.high:
        return "Most answers are not exact, but some of those are the right cell in another form."
    if not accuracy.beats_chance:
        return "No. It misses most cells." if accuracy.exact.high < 0.5 else "It is not shown to beat guessing."
    if accuracy.exact.low > 0.5:
        return "Yes, nearly always." if accuracy.exact.low > 0.9 else "Yes, most of the time."
    return "Only sometimes." if accuracy.exact.high < 0.5 else "Yes, more often than by guessing."


def _accuracy(accuracy: Accuracy) -> Answer:
    (own, _), *others = accuracy.by_values.items()
    kind = " with mixed values" if own == "mixed" else ""
    detail = f"It is exactly right on {percent(accuracy.exact)} of {counted(accuracy.tables, 'table')}{kind}"
    if accuracy.right_cell.value > accuracy.exact.value:
        detail += f" ({percent(accuracy.right_cell)} in any form)"
    for values, exact in others:
        detail += f", and on {percent(exact)} with {_VALUES.get(values, f'{values} tables')}"
    detail += f". Guessing the row would give {accuracy.chance:.0%}."
    return Answer(QUESTIONS["accuracy"], _ability(accuracy), percent(accuracy.exact), detail)


def _mechanism(axis: Axis, found: Mechanism, values_fit: bool) -> Answer:
    question = QUESTIONS[axis]
    if found.tables < FEWEST_TABLES:
        detail = f"The test needs {FEWEST_TABLES} tables that the model answers rightly, and has {found.tables}."
        return Answer(question, "There are too few right answers to tell.", "too few right answers", detail)
    if not found.shares:
        detail = f"On all {found.tables} tables the last token holds no address before it holds the answer."
        return Answer(question, "It is unclear.", "unclear", detail)
    position, name = (percent(found.shares[outcome]) for outcome in ADDRESSES)
    # Until the values are moved, a header and its kind of values point to the same cell.
    twofold = "meaning" in found.how or (axis == "column" and values_fit and found.how != "name")
    rival = "the name or its values" if twofold else "the name"
    detail = (
        f"Given another question's state at layer {found.layer}, its answer follows the position in {position} of "
        f"{found.tables} tables, and {rival} in {name}."
    )
    if found.moved_shares and twofold and found.how not in ("", "position"):
        header, kind = (percent(found.moved_shares[outcome]) for outcome in ("name", "meaning"))
        detail += f" With the values moved away, it follows them in {kind} and the name in {header}."
    if found.earlier_how:
        detail += f" An earlier layer points to {found.earlier_how}."
    if not found.how:
        return Answer(question, "It is unclear: neither position nor name is shown to lead.", "unclear", detail)
    if twofold and found.how == "a mix of position and name":
        text = "Partly by its position, and partly by its name or the kind of its values."
        return Answer(question, text, "by a mix of position and name or meaning", detail)
    return Answer(question, _MEANS[found.how], f"by {found.how}", detail)


def _layers_in_words(summary: Summary) -> str:
    assert summary.stages
    moves = "moves its value" if summary.stages.locating else "moves the cell's value"
    doing = ("reads the headers", "locates the cell", moves)
    parts = [f"{does} in {layer_span(own)}" for does, own in zip(doing, summary.stages, strict=True) if own]
    return listing([parts[0], *(part.replace(" in layers", " in") for part in parts[1:])])


def _stages_sample(evidence: Evidence) -> str:
    layers = f"of {evidence.model['layers']} layers"
    if evidence.stage_two is not None:
        return layers
    return f"{layers}, on {counted(evidence[STAGE_MAP].data.sizes['example'], 'pair')}"


def _stages(summary: Summary, evidence: Evidence) -> Answer:
    question = QUESTIONS["stages"]
    if not (stages := summary.stages):
        tried = counted(evidence[STAGE_MAP].data.sizes["example"], "pair")
        detail = f"On {tried} of prompts, swapping two headers is not shown to change the answer. The stages need that."
        if (column := summary.mechanisms.get("column")) and column.answer_from is not None:
            text = f"The answer has reached the last token by layer {column.answer_from}."
            return Answer(question, text, f"no stages; answer by layer {column.answer_from}", detail)
        return Answer(question, "No stages show.", "no stages", detail)
    short = ", ".join(layer_span(own).partition(" ")[2] if own else "none" for own in stages)
    if evidence.stage_two is not None:
        text = f"Stage II was set to {layer_span(stages.locating)}."
        return Answer(question, text, f"{short} (set)", "That came from --stage-two, and was not measured.")
    swap = evidence[STAGE_MAP].data
    few = swap.sizes["example"] < FEWEST_TABLES
    detail = f"These are Stages I, II and III, placed by a fixed rule on {counted(swap.sizes['example'], 'pair')} of"
    detail += f" prompts{', which is too few to rely on' if few else ''}. The boundaries have no interval"
    thinned = swap.sizes["layer"] < evidence.model["layers"]
    detail += ", and not every layer was patched." if thinned else "."
    if not stages.locating:
        detail += " No layer is left for locating the cell."
    if evidence.stages_are_rough:
        detail += " Without a usable mechanism test, Stage III may truly begin later."
    if summary.accuracy and summary.accuracy.beats_chance is False:
        text = f"The rule gives layers {short}, which may not describe a lookup."
        return Answer(question, text, f"{short} (may not be a lookup)", detail)
    if few or evidence.stages_are_rough:
        return Answer(question, f"Roughly, it {_layers_in_words(summary)}.", f"roughly {short}", detail)
    return Answer(question, f"It {_layers_in_words(summary)}.", short, detail)


def _movers(found: Movers) -> Answer:
    question, (best, effect) = QUESTIONS["movers"], found.strongest
    if found.tables < FEWEST_TABLES:
        detail = f"It takes {FEWEST_TABLES} usable tables, and there are {found.tables}."
        return Answer(question, "There are too few tables to tell.", "too few tables", detail)
    if not found.effects:
        largest = f"The largest effect is that of {best} (layer {best.layer}, head {best.head}), at {effect}."
        if not found.has_attention:
            return Answer(question, "It is unknown, since its attention could not be read.", "unknown", largest)
        text = "No head is shown both to attend to the cell and to shift the answer."
        return Answer(question, text, "none shown", largest)
    heads = list(found.effects)
    first, rest = heads[0], len(heads[_NAMED_MOVERS:])
    short = listing([*heads[:_NAMED_MOVERS], f"{rest} more"] if rest else heads)
    detail = (
        f"On the {found.tables} tables that picked {'them, each' if heads[1:] else 'it, it'} looks at the cell and "
        f"shifts the answer. Alone, {first} (layer {first.layer}, head {first.head}) shifts it "
        f"{percent(found.effects[first])} of the way."
    )
    if best not in found.effects:
        detail += f" {best} gives {percent(effect)}, but is not shown to do both."
    return Answer(question, f"{short}.", short, detail)


def _absent(key: str, evidence: Evidence) -> Answer:
    """Says why a question has no answer, and what would give it one."""
    analyses = evidence.manifest["analyses"] if isinstance(evidence, SavedRun) else {}
    if entry := analyses.get(SOURCES[key]):
        why, message = _ABSENT[entry["status"]], entry.get("message", "")
        return Answer(QUESTIONS[key], f"{why.capitalize()}.", why, message, measured=False)
    command = study_command(evidence, only=SOURCES[key])
    return Answer(QUESTIONS[key], "Not run.", "not run", measured=False, command=command)


def _values(evidence: Evidence, summary: Summary) -> str:
    """Names the kind of values in the tables. A brief study has its mechanism before its accuracy."""
    if summary.accuracy:
        return next(iter(summary.accuracy.by_values))
    return evidence.manifest["settings"].get("values", "typed") if isinstance(evidence, SavedRun) else "typed"


def answers(evidence: Evidence, summary: Summary | None = None) -> dict[str, Answer]:
    """Answers each of `QUESTIONS`, under the same keys. Pass the `summary` if it has been made already."""
    summary = summary or summarise(evidence)
    found: dict[str, Answer] = {}
    values_fit = _values(evidence, summary) != "mixed"
    for axis, mechanism in summary.mechanisms.items():
        found[axis] = replace(_mechanism(axis, mechanism, values_fit), sample=counted(mechanism.tables, "usable table"))
    if summary.accuracy:
        found["accuracy"] = replace(_accuracy(summary.accuracy), sample=counted(summary.accuracy.tables, "table"))
    if summary.stages or evidence.get(STAGE_MAP):
        found["stages"] = replace(_stages(summary, evidence), sample=_stages_sample(evidence))
    if summary.movers:
        found["movers"] = replace(_movers(summary.movers), sample=counted(summary.movers.tables, "table"))
    return {key: found.get(key) or _absent(key, evidence) for key in QUESTIONS}
