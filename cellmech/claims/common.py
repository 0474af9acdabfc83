"""Ways of measuring that several claims use."""

from collections.abc import Sequence

import xarray as xr

from cellmech.claims.verdicts import FEWEST_TABLES, Check
from cellmech.errors import InconclusiveError
from cellmech.results.heads import share_in_layers
from cellmech.results.intervals import Interval, stored_interval
from cellmech.results.saved_run import Evidence
from cellmech.tasks.splits import CHOOSING, in_first_part


def third(evidence: Evidence, which: int) -> range:
    """The residual streams that the first (0), middle (1) or last (2) third of the blocks write."""
    depth = evidence.model["layers"]
    return range(depth * which // 3 + 1, max(depth * (which + 1) // 3, depth * which // 3 + 1) + 1)


def over(values: xr.DataArray, layers: range) -> xr.DataArray:
    """The mean over those of `layers` that were measured."""
    inside = values.isel(layer=values["layer"].isin(list(layers)))
    if not inside.sizes["layer"]:
        raise InconclusiveError("no measured layer lies in the stage in question")
    return inside.mean("layer", skipna=False)


def held_out(evidence: Evidence, name: str, heads: Sequence[tuple[int, int]]) -> xr.Dataset:
    """A ranking's data for some heads, on the tables that play no part in choosing."""
    data = evidence.ranking(name).at(heads)
    return data.isel(example=[not in_first_part(table, CHOOSING) for table in data["table"].to_numpy()])


def enough_tables(evidence: Evidence, name: str) -> None:
    if (tables := len(set(evidence[name].data["table"].to_numpy()))) < FEWEST_TABLES:
        raise InconclusiveError(f"measured on {tables} tables, and a verdict needs {FEWEST_TABLES}")


def concentrated(evidence: Evidence, name: str, layers: range, stage: str) -> list[Check]:
    """Most of a family lies in a stage, and more of it than the stage's size would explain."""
    enough_tables(evidence, name)
    share, chance = (
        share_in_layers(evidence.ranking(name), evidence.top, layers),
        len(layers) / evidence.model["layers"],
    )
    return [
        Check(f"share of the top {evidence.top} in Stage {stage}", share, "above", 0.5),
        Check("less the stage's share of layers", Interval(*(part - chance for part in share)), "above", 0),
    ]


def reused(evidence: Evidence, name: str) -> Check:
    enough_tables(evidence, name)
    return Check("overlap with heads ranked afresh", stored_interval(evidence[name].data, "overlap"), "above", 0.5)
