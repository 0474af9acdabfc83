"""Ways of measuring that several claims use."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from cellmech.claims.verdicts import FEWEST_TABLES, Check
from cellmech.errors import InconclusiveError, TooFewTablesError
from cellmech.results.families import active_heads
from cellmech.results.heads import share_in_layers
from cellmech.results.intervals import Interval, stored_interval
from cellmech.results.saved_run import STAGE_TEST, Evidence
from cellmech.results.stages import Stages


def third(evidence: Evidence, which: int) -> range:
    """Returns the residual streams that the first (0), middle (1) or last (2) third of the blocks write."""
    depth = evidence.model["layers"]
    first = depth * which // 3 + 1
    last = max(depth * (which + 1) // 3, first)
    return range(first, last + 1)


def within(values: xr.DataArray, layers: range) -> xr.DataArray:
    """Keeps those of `layers` that were measured."""
    inside = values.isel(layer=values["layer"].isin(list(layers)))
    if not inside.sizes["layer"]:
        raise InconclusiveError("no measured layer lies in the stage in question")
    return inside


def over(values: xr.DataArray, layers: range) -> xr.DataArray:
    """Averages over those of `layers` that were measured."""
    return within(values, layers).mean("layer", skipna=False)


def best_on_other_half(values: xr.DataArray, dim: str, weights: xr.DataArray | None = None) -> xr.DataArray:
    """Picks for each example the label along `dim` whose mean is largest on the half of the tables that it is not in.

    So a claim about a peak is judged on every table, and no table judges its own choice. Where `values` has further
    dimensions, a label is as good as its least mean along them.
    """
    _, table_number = np.unique(values["table"].to_numpy(), return_inverse=True)
    half = xr.DataArray(table_number % 2, {"example": values["example"]})
    mass = 1.0 if weights is None else weights.fillna(0)
    best = []
    for own in (0, 1):
        means = values.weighted((half != own) * mass).mean("example").fillna(-np.inf)
        best.append(means.min([name for name in means.dims if name != dim]).to_numpy().argmax())
    return half.copy(data=values[dim].to_numpy()[best][half.to_numpy()])


def listed(picks: xr.DataArray) -> str:
    """Names the one or two labels that `best_on_other_half` picked."""
    return " or ".join(str(label) for label in np.unique(picks))


def held_out(evidence: Evidence, name: str, heads: Sequence[tuple[int, int]]) -> xr.Dataset:
    """Returns a ranking's data for some heads, on the tables that play no part in choosing."""
    data = evidence.ranking(name).at(heads)
    return data.isel(example=[not evidence.sides.chooses(table) for table in data["table"].to_numpy()])


def enough_tables(evidence: Evidence, name: str) -> None:
    """Makes the claim inconclusive unless the result was measured on enough tables for a verdict."""
    if (tables := len(set(evidence[name].data["table"].to_numpy()))) < FEWEST_TABLES:
        raise TooFewTablesError(tables, FEWEST_TABLES)


def placed_stages(evidence: Evidence) -> Stages:
    """Returns the stages, unless the mechanism test was not there to place them.

    The swap map takes the cell's address at the last token for its value, and so gives part of Stage II to Stage III.
    """
    stages = evidence.stages
    if evidence.stages_are_rough:
        enough_tables(evidence, STAGE_TEST)
    return stages


def concentrated(evidence: Evidence, name: str, layers: range, stage: str) -> list[Check]:
    """Checks that most of a family's active heads lie in a stage, and more than the stage's size would explain."""
    enough_tables(evidence, name)
    if not layers:
        raise InconclusiveError(f"Stage {stage} has no layer in this model")
    ranking = evidence.ranking(name)
    share = share_in_layers(ranking, evidence.top, layers)
    chance = len(layers) / evidence.model["layers"]
    return [
        Check(f"share of the top {len(active_heads(ranking, evidence.top))} in Stage {stage}", share, "above", 0.5),
        Check("less the stage's share of layers", Interval(*(part - chance for part in share)), "above", 0),
    ]


def reused(evidence: Evidence, name: str) -> Check:
    """Checks that most of a family's active heads are found again when heads are ranked afresh."""
    enough_tables(evidence, name)
    data = evidence[name].data
    # The first release stored only the overlap of the whole lists.
    overlap = stored_interval(data, "active_overlap" if "active_overlap" in data else "overlap")
    return Check("overlap with heads ranked afresh", overlap, "above", 0.5)
