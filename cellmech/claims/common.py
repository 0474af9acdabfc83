"""Ways of measuring that several claims use."""

from collections.abc import Sequence

import xarray as xr

from cellmech.claims.verdicts import FEWEST_TABLES, Check
from cellmech.errors import InconclusiveError
from cellmech.results.heads import share_in_layers
from cellmech.results.intervals import Interval, stored_interval
from cellmech.results.saved_run import Evidence


def third(evidence: Evidence, which: int) -> range:
    """Returns the residual streams that the first (0), middle (1) or last (2) third of the blocks write."""
    depth = evidence.model["layers"]
    first = depth * which // 3 + 1
    last = max(depth * (which + 1) // 3, first)
    return range(first, last + 1)


def over(values: xr.DataArray, layers: range) -> xr.DataArray:
    """Averages over those of `layers` that were measured."""
    inside = values.isel(layer=values["layer"].isin(list(layers)))
    if not inside.sizes["layer"]:
        raise InconclusiveError("no measured layer lies in the stage in question")
    return inside.mean("layer", skipna=False)


def held_out(evidence: Evidence, name: str, heads: Sequence[tuple[int, int]]) -> xr.Dataset:
    """Returns a ranking's data for some heads, on the tables that play no part in choosing."""
    data = evidence.ranking(name).at(heads)
    return data.isel(example=[not evidence.sides.chooses(table) for table in data["table"].to_numpy()])


def enough_tables(evidence: Evidence, name: str) -> None:
    """Makes the claim inconclusive unless the result was measured on enough tables for a verdict."""
    if (tables := len(set(evidence[name].data["table"].to_numpy()))) < FEWEST_TABLES:
        raise InconclusiveError(f"measured on {tables} tables, and a verdict needs {FEWEST_TABLES}")


def concentrated(evidence: Evidence, name: str, layers: range, stage: str) -> list[Check]:
    """Checks that most of a family lies in a stage, and more of it than the stage's size would explain."""
    enough_tables(evidence, name)
    share = share_in_layers(evidence.ranking(name), evidence.top, layers)
    chance = len(layers) / evidence.model["layers"]
    return [
        Check(f"share of the top {evidence.top} in Stage {stage}", share, "above", 0.5),
        Check("less the stage's share of layers", Interval(*(part - chance for part in share)), "above", 0),
    ]


def reused(evidence: Evidence, name: str) -> Check:
    """Checks that most of a family's heads are found again when heads are ranked afresh."""
    enough_tables(evidence, name)
    return Check("overlap with heads ranked afresh", stored_interval(evidence[name].data, "overlap"), "above", 0.5)
