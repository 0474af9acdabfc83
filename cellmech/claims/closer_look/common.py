"""The gate and the ways of measuring that several of CLK's claims use."""

import math

import xarray as xr

from cellmech.claims.common import over
from cellmech.claims.verdicts import above, measure, require
from cellmech.errors import InconclusiveError, NotApplicableError
from cellmech.results.intervals import Interval
from cellmech.results.saved_run import Evidence
from cellmech.results.statistics import thirds

# The least differences that count. Against 0, no sample could refute a flat curve, and a large one would confirm any
# ripple. Each is a fraction of the smallest such difference that CLK reports or draws.
LEAST_ENTROPY = 0.05
LEAST_RATIO = 0.005
LEAST_ACCURACY = 0.01
# A factor, for what has no common scale: norms differ between models, and a cell's share between tables.
LEAST_GROWTH = 1.1


def question_gate(evidence: Evidence) -> None:
    """Makes a claim inconclusive unless the model can answer these questions.

    TabFact is left out, since a coin gets half of it right.
    """
    data = evidence["attention-dynamics"].data
    open_ended = data["source"] != "tabfact"
    counted = open_ended if open_ended.any() else ~open_ended
    right, chance = (data[f"{name}_by_example"].where(counted) for name in ("accuracy", "chance"))
    require(
        above("accuracy", right, float(chance.mean()), share=True),
        f"the model is not shown to do the task: it answers {float(right.mean()):.0%} of these questions, "
        f"and guessing answers {float(chance.mean()):.0%}",
    )


def by_third(values: xr.DataArray) -> list[xr.DataArray]:
    """Returns the means over the early, middle and late layers."""
    if values.sizes["layer"] < 3:
        raise InconclusiveError("with fewer than 3 layers there are no early, middle and late ones")
    return [over(values, range(part[0], part[-1] + 1)) for part in thirds(values["layer"])]


def scaled(interval: Interval, shift: float = 0, divisor: float = 1) -> Interval:
    """Shifts an interval, and then divides it."""
    return Interval(*((part + shift) / divisor for part in interval))


def difference(first: xr.DataArray, second: xr.DataArray) -> Interval:
    """Measures the gap between the rates in two groups of examples, from each group's own interval (Newcombe)."""
    one, other = measure(first, share=True), measure(second, share=True)
    gap = one.value - other.value
    down = math.hypot(one.value - one.low, other.high - other.value)
    up = math.hypot(one.high - one.value, other.value - other.low)
    return Interval(gap, gap - down, gap + up)


def with_maths(evidence: Evidence, name: str) -> xr.Dataset:
    """Returns a result's data, if it has maths problems to compare with and enough examples of each task."""
    data = evidence[name].data
    if "maths" not in data["task"]:
        raise NotApplicableError("there is no GSM8K to compare with")
    # Raises unless each task was measured on enough tables or problems.
    values = data[f"{evidence[name].measures[0]}_by_example"]
    for task in data["task"].to_numpy():
        own = values.sel(task=task)
        measure(own.mean([dim for dim in own.dims if dim != "example"], skipna=False))
    return data
