"""What a run says about its model, as plain data: the accuracy, the two mechanisms, the stages and the movers."""

from dataclasses import dataclass

import xarray as xr

from cellmech.claims.checks import UnmetError
from cellmech.claims.verdicts import lookup_gate
from cellmech.errors import InconclusiveError, NotApplicableError
from cellmech.results.heads import movers
from cellmech.results.intervals import FEWEST_TABLES, Interval, count_tables, interval, stored_interval
from cellmech.results.mechanism import LAST_TOKEN, dissenting_finding
from cellmech.results.result import Head, Ranking, Result
from cellmech.results.saved_run import Evidence
from cellmech.results.stages import Stages
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.scoring import RIGHT_CELL

MOVERS = "mover-heads"


@dataclass(frozen=True)
class Accuracy:
    """All but `by_values` describe the study's own tables."""

    exact: Interval
    right_cell: Interval
    """The share of the answers that are the asked cell, in whatever form."""
    by_values: dict[str, Interval]
    """The exact match for each kind of values, the study's own first."""
    classes: dict[str, float]
    """The share of the answers in each class, such as `wrong row`."""
    chance: float
    tables: int
    beats_chance: bool | None
    """Whether the model passes the claims' gate, or None if there are too few tables to tell."""


@dataclass(frozen=True)
class Mechanism:
    name: str
    """One of position, name, meaning, mixed and unclear."""
    how: str
    """What follows "found by" in the finding, such as "a mix of name and meaning". It is empty if that is unclear."""
    finding: str
    layer: int | None
    tables: int
    """The tables on which the model got both prompts right."""
    shares: dict[str, Interval]
    """Each outcome's share at `layer`. It is empty if no layer was judged."""
    moved_shares: dict[str, Interval]
    """The same with the values moved under other headers, where that was run."""
    answer_from: int | None
    """The first layer that the last token enters with the answer, on most tables."""
    earlier_how: str
    """The `how` of an earlier layer that holds an address about as often and disagrees, if there is one."""


@dataclass(frozen=True)
class Movers:
    effects: dict[Head, Interval]
    """The heads that meet the rule for a mover, strongest first. It is empty unless the rule could be applied."""
    strongest: tuple[Head, Interval]
    """The head with the largest effect, whether or not it is a mover."""
    tables: int
    has_attention: bool


@dataclass(frozen=True)
class Summary:
    """Whatever the run has no result for is None, or is absent from `mechanisms`."""

    accuracy: Accuracy | None
    mechanisms: dict[Axis, Mechanism]
    stages: Stages | None
    movers: Movers | None


def stages_of(evidence: Evidence) -> Stages | None:
    """Returns a run's stages, or None if it shows none."""
    try:
        return evidence.stages
    except (InconclusiveError, NotApplicableError):
        return None


def _by_label(data: xr.Dataset, measure: str, dim: str) -> dict[str, Interval]:
    return {str(label): stored_interval(data.sel({dim: label}), measure) for label in data[dim].to_numpy()}


def _beats_chance(evidence: Evidence) -> bool | None:
    try:
        lookup_gate(evidence)
    except UnmetError:
        return False
    except InconclusiveError:
        return None
    return True


def _accuracy(result: Result, evidence: Evidence) -> Accuracy:
    data = result.data if "group" in result.data.dims else result.data.expand_dims(group=["all"])
    own = data.isel(group=0)
    # These are measured again, as the gate does, since the first release stored no width where all answers agree.
    right = data["accuracy_by_example"]
    by_values = {str(name): interval(right.sel(group=name), share=True) for name in data["group"].to_numpy()}
    in_any_form = own["share_by_example"].isel(answer_class=own["answer_class"].isin(list(RIGHT_CELL)))
    return Accuracy(
        next(iter(by_values.values())),
        interval(in_any_form.sum("answer_class", skipna=False), share=True),
        by_values,
        {name: share.value for name, share in _by_label(own, "share", "answer_class").items()},
        float(own["chance"]),
        count_tables(own["accuracy_by_example"]),
        _beats_chance(evidence),
    )


def _how(finding: str | None) -> str:
    return (finding or "").partition(" found by ")[2].partition(" (")[0]


def summarise_mechanism(result: Result) -> Mechanism:
    """Gathers the verdict of one mechanism test, and the shares behind it."""
    notes, last = result.provenance, result.data.sel(site=LAST_TOKEN)
    tables, shares, moved = count_tables(last["share_by_example"]), {}, {}
    if notes["layer"] is not None:
        judged = last.sel(layer=notes["layer"])
        shares = _by_label(judged, "share", "outcome")
        if "moved_share" in judged and judged["moved_share"].notnull().any():
            moved = _by_label(judged, "moved_share", "moved_outcome")
    answered = last["layer"].to_numpy()[last["share"].sel(outcome="answer") > 0.5]
    return Mechanism(
        notes["mechanism"],
        _how(notes["finding"]),
        notes["finding"],
        notes["layer"],
        tables,
        shares,
        moved,
        int(answered[0]) if len(answered) and tables >= FEWEST_TABLES else None,
        _how(dissenting_finding(result.data, result.settings["axis"], notes["mechanism"])),
    )


def _movers(ranking: Ranking) -> Movers:
    def effect(head: Head) -> Interval:
        return stored_interval(ranking.data.sel(layer=head.layer, head=head.head), "effect")

    tables, has_attention = len(ranking.tables), "attends" in ranking.data
    heads = movers(ranking) if has_attention and tables >= FEWEST_TABLES else []
    (best,) = ranking.top(1)
    return Movers({head: effect(head) for head in heads}, (best, effect(best)), tables, has_attention)


def summarise(evidence: Evidence) -> Summary:
    """Gathers the answers with which a report opens."""
    accuracy = evidence.get("accuracy")
    return Summary(
        _accuracy(accuracy, evidence) if accuracy else None,
        {axis: summarise_mechanism(result) for axis in AXES if (result := evidence.get(f"{axis}-mechanism"))},
        stages_of(evidence),
        _movers(evidence.ranking(MOVERS)) if evidence.get(MOVERS) else None,
    )
