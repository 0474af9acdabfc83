"""CL's geometry of columns: coordinate heads and steering (3.3, 5 and 6.3)."""

import xarray as xr

from cellmech.claims.common import concentrated, held_out, reused
from cellmech.claims.verdicts import Check, above, below, claim
from cellmech.results.saved_run import Evidence


def _coordinate_heads(evidence: Evidence, name: str = "coordinate-heads") -> xr.Dataset:
    data = held_out(evidence, name, evidence.chosen("coordinate-heads").top(evidence.top))
    return data[[name for name in data.data_vars if "example" in data[name].dims]].mean("rank")


def _diagonal(data: xr.Dataset) -> list[Check]:
    contrast, weight = data["contrast_by_example"], data["weight"]
    return [
        above("diagonal contrast, held out", contrast, 0.25, weight),
        above("less that for shuffled labels", contrast - data["shuffled_contrast_by_example"], 0.25, weight),
    ]


@claim("CL 3.3, Figure 4", "a distinct diagonal")
def coordinate_heads_match_columns(evidence: Evidence) -> list[Check]:
    """Some heads' queries for a column prefer that column's cells, in tables with other content."""
    return _diagonal(_coordinate_heads(evidence))


@claim("CL 3.3, Figure 4", "the projections exploit RoPE", presupposes=coordinate_heads_match_columns)
def rope_makes_the_diagonal(evidence: Evidence) -> list[Check]:
    """Most of the coordinate heads' contrast is lost without the rotation."""
    data = _coordinate_heads(evidence)
    lost = data["contrast_by_example"] / 2 - data["unrotated_contrast_by_example"]
    return [above("half the contrast, less the unrotated contrast", lost, 0, data["weight"])]


@claim("CL 3.3", "90% of the top 20 lie in Stage II", presupposes=coordinate_heads_match_columns)
def coordinate_heads_are_in_stage_two(evidence: Evidence) -> list[Check]:
    """Most coordinate heads lie in Stage II."""
    _coordinate_heads(evidence)  # Without RoPE, "not applicable" is the reason, whatever the stages.
    return concentrated(evidence, "coordinate-heads", evidence.stages.locating, "II")


@claim("CL 6.3, Figure 10b", "the diagonal remains for every asked column")
def coordinate_heads_serve_several_columns(evidence: Evidence) -> list[Check]:
    """The coordinate heads found on single cells match each of several asked columns."""
    return [
        *_diagonal(_coordinate_heads(evidence, "multi-column-interaction")),
        reused(evidence, "multi-column-overlap"),
    ]


def _steered(evidence: Evidence, method: str) -> tuple[xr.DataArray, xr.DataArray, xr.DataArray]:
    """Pools all shifts, and returns for each table the effect, its weight, and the share of answers that moved."""
    data = evidence["steering"].data.sel(vector=method, drop=True)
    weight = data["weight"].sum("shift")
    effect = (data["effect_by_example"] * data["weight"]).sum("shift") / weight.where(weight > 0)
    return effect, weight, data["moved_by_example"].mean("shift")


@claim("CL 5.1, Figure 8", "k times the unit vector moves the lookup k columns")
def a_unit_vector_steers(evidence: Evidence) -> list[Check]:
    """Adding k times the unit shift vector at the header, in Stage II, moves the lookup by k columns."""
    effect, weight, moved = _steered(evidence, "unit")
    random, _, moved_at_random = _steered(evidence, "random")
    return [
        above("effect", effect, 0.2, weight),
        above("less a random vector's", effect - random, 0, weight),
        above("answers moved, less a random vector's", moved - moved_at_random, 0),
    ]


@claim("CL 5.2, Figure 9 and Table 4", "sums match direct vectors, whose effects are 0.20 to 1.08")
def shift_vectors_compose(evidence: Evidence) -> list[Check]:
    """A sum of two shift vectors steers as well as the direct one, and better than a wrong sum."""
    composed, weight, moved = _steered(evidence, "composed")
    direct, _, _ = _steered(evidence, "direct")
    wrong, _, moved_wrongly = _steered(evidence, "wrong sum")
    return [
        above("effect of the sums", composed, 0.2, weight),
        below("the direct vector's, less theirs", direct - composed, 0.1, weight),
        above("theirs, less a wrong sum's", composed - wrong, 0, weight),
        above("answers moved, less a wrong sum's", moved - moved_wrongly, 0),
    ]
