"""Naming the mechanism from the outcomes of the donor test, and saying it in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr
from scipy.stats import binomtest

from cellmech.results.intervals import FEWEST_TABLES, count_tables, interval
from cellmech.results.result import Result
from cellmech.tasks.axes import Axis

LAST_TOKEN, QUESTION = SITES = "last token", "question"
OUTCOMES = ("unchanged", "position", "name", "answer", "other")
MOVED_OUTCOMES = (*OUTCOMES, "meaning")
ADDRESSES = ["position", "name"]
MECHANISMS = ("position", "name", "meaning", "mixed", "unclear")
MECHANISM_STEPS = ("column-mechanism", "row-mechanism")

# A layer counts as level with the best one if this many times as many tables show an address in it.
LEVEL = 0.9
# The two-sided p below which a study may stop collecting tables for a verdict.
EARLY_LEVEL = 0.005


def _address_layers(won: xr.DataArray) -> list[int]:
    """Finds the layer at which `unchanged` and `answer` together are rarest, and those that are level with it.

    It passes over any in which `other` wins most tables, and finds none if there is nothing but those two outcomes.
    """
    share = won.mean("example")
    between = share.drop_sel(outcome=["unchanged", "answer"]).sum("outcome")
    if not between.any():
        return []
    level = between >= LEVEL * between.max()
    legible = level & (share.sel(outcome="other") <= 0.5)
    return between["layer"][legible if legible.any() else level].to_numpy().tolist()


def _contest(won: xr.DataArray, unpatched: xr.DataArray, rivals: Sequence[str], chance: float) -> list[str]:
    """Returns the one of two rivals that leads, or both if both show and neither leads, or else none.

    A rival shows if it beats its own share without a patch, and `chance`.
    """
    if count_tables(won) < FEWEST_TABLES:
        return []
    hits = {rival: won.sel(outcome=rival, drop=True) for rival in rivals}
    showing = []
    for rival in rivals:
        gain = interval(hits[rival] - unpatched.sel(outcome=rival, drop=True), share=False)
        if gain.low > 0 and interval(hits[rival], share=True).low > chance:
            showing.append(rival)
    for rival, other in (rivals, rivals[::-1]):
        if rival in showing and interval(hits[rival] - hits[other], share=False).low > 0:
            return [rival]
    return showing if len(showing) == len(rivals) else []


def _percent(won: xr.DataArray, outcome: str) -> str:
    value, low, high = interval(won.sel(outcome=outcome, drop=True), share=True)
    return f"{value:.0%} [{100 * low:.0f}, {100 * high:.0f}]"


def _unclear(axis: Axis, layer: int | None, reason: str) -> dict[str, Any]:
    finding = f"It is unclear how {axis}s are found ({reason})."
    return {"mechanism": "unclear", "layer": layer, "reason": reason, "finding": finding}


def _found(axis: Axis, layer: int, winners: Sequence[str], won: xr.DataArray, remark: str) -> dict[str, Any]:
    shares = " and ".join(_percent(won, winner) for winner in winners)
    numbers = f"{shares} of {count_tables(won)} tables at layer {layer}{remark}"
    if len(winners) == 1:
        mechanism = how = winners[0]
    else:
        mechanism, how = "mixed", f"a mix of {' and '.join(winners)}"
    finding = f"{axis.capitalize()}s are found by {how} ({numbers})."
    return {"mechanism": mechanism, "layer": layer, "reason": "", "finding": finding}


def _name_or_meaning(data: xr.Dataset, layer: int, first_run: xr.DataArray, chance: float) -> dict[str, Any]:
    """Parts a match of a column's header from a match of its kind of values, by the run in which those moved."""
    if "moved_share" in data:
        moved = data[["moved_share_by_example", "moved_unpatched"]].sel(layer=layer).rename(moved_outcome="outcome")
        won = moved["moved_share_by_example"]
        if winners := _contest(won, moved["moved_unpatched"], ["name", "meaning"], chance):
            if winners == ["name"]:
                return _found("column", layer, winners, first_run, "")
            return _found("column", layer, winners, won, ", with the values moved under other headers")
    numbers = f"{_percent(first_run, 'name')} of {count_tables(first_run)} tables at layer {layer}"
    finding = f"Columns are found by name or by meaning ({numbers}; the two are not told apart)."
    return {"mechanism": "name", "layer": layer, "reason": "", "finding": finding}


def _judged_at(data: xr.Dataset, axis: Axis, layer: int) -> dict[str, Any]:
    last = data.sel(site=LAST_TOKEN, drop=True)
    won = last["share_by_example"].sel(layer=layer, drop=True)
    # A patch that merely scrambles the address sends as many answers to any other cell of the row or column.
    bystander = data["bystander"].sel(layer=layer).dropna("example")
    chance = float(bystander.mean()) if bystander.size else 0
    winners = _contest(won, last["unpatched"], ADDRESSES, chance)
    if not winners:
        shares = " and ".join(f"{outcome} has {_percent(won, outcome)}" for outcome in ADDRESSES)
        return _unclear(axis, layer, f"{shares} of {count_tables(won)} tables at layer {layer}")
    if winners == ["name"] and axis == "column":
        return _name_or_meaning(data, layer, won, chance)
    twofold = axis == "column" and "name" in winners
    return _found(axis, layer, winners, won, "; name may include meaning" if twofold else "")


def name_mechanism(data: xr.Dataset, axis: Axis, tried: int) -> dict[str, Any]:
    """Judges the outcomes at the last token. Gives the `mechanism`, its `layer`, a `reason` if it is unclear, and
    the `finding`. `tried` counts the tables that had room for the test, however they were answered.
    """
    last = data.sel(site=LAST_TOKEN, drop=True)
    tables = count_tables(last["share_by_example"])
    if tables < FEWEST_TABLES:
        reason = f"too few tables: the model gets both prompts right on {tables} of {tried}, and needs {FEWEST_TABLES}"
        return _unclear(axis, None, reason)
    layers = _address_layers(last["share_by_example"])
    if not layers:
        return _unclear(axis, None, f"on all {tables} tables the last token holds no address before the answer")
    # A last token may hold a name first and turn it into an index, and what finds the cell is the form it ends in.
    return _judged_at(data, axis, layers[-1])


def _leads_clearly(won: xr.DataArray, winner: str, rival: str) -> bool:
    """Says whether a sign test on the tables that go to either outcome passes `EARLY_LEVEL`."""
    wins, losses = (int(won.sel(outcome=outcome).sum()) for outcome in (winner, rival))
    return wins > losses and binomtest(wins, wins + losses).pvalue < EARLY_LEVEL


def is_beyond_doubt(result: Result) -> bool:
    """Says whether a test names one mechanism, by so wide a lead in each contest that it needs no more tables."""
    mechanism, layer = result.provenance["mechanism"], result.provenance["layer"]
    if mechanism in ("mixed", "unclear"):
        return False
    won = result.data["share_by_example"].sel(site=LAST_TOKEN, layer=layer)
    if mechanism == "position":
        return _leads_clearly(won, "position", "name")
    if not _leads_clearly(won, "name", "position"):
        return False
    if "moved_share" not in result.data:
        return True
    moved = result.data["moved_share_by_example"].sel(layer=layer).rename(moved_outcome="outcome")
    return _leads_clearly(moved, mechanism, "name" if mechanism == "meaning" else "meaning")


def dissenting_finding(data: xr.Dataset, axis: Axis, mechanism: str) -> str | None:
    """Gives the finding of the first layer, level with the judged one, that names another mechanism than this."""
    if count_tables(data["share_by_example"].sel(site=LAST_TOKEN)) < FEWEST_TABLES:
        return None
    for layer in _address_layers(data["share_by_example"].sel(site=LAST_TOKEN, drop=True)):
        verdict = _judged_at(data, axis, layer)
        if verdict["mechanism"] not in (mechanism, "unclear"):
            return verdict["finding"]
    return None


def _as_clause(result: Result) -> str:
    finding = result.provenance["finding"]
    return finding[0].lower() + finding[1:].removesuffix(".")


def study_findings(results: Mapping[str, Result]) -> list[str]:
    """Says in one sentence how a study's model finds columns and rows.

    `results` are the finished ones. An axis that is not among them is passed over, and with neither there is none.
    """
    clauses = [_as_clause(results[name]) for name in MECHANISM_STEPS if name in results]
    if not clauses:
        return []
    sentence = ", and ".join(clauses)
    return [f"{sentence[0].upper()}{sentence[1:]}."]
