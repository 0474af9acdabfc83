"""CL's geometry of columns: coordinate heads and steering (3.3, 5, 6.3 and D.2.3)."""

from typing import NamedTuple

import xarray as xr

from cellmech.claims.common import concentrated, held_out, placed_stages
from cellmech.claims.verdicts import Check, above, below, claim
from cellmech.errors import NotRunError
from cellmech.results.result import Head, Result
from cellmech.results.saved_run import Evidence

AT_THE_NAME, AT_THE_END, SEVERAL = "coordinate-heads", "last-token-coordinate-heads", "multi-column-interaction"
# In attention scores, so the asked column's cells get 1.28 times the weight of the others.
DISTINCT = 0.25
# The least effect in CL's Table 4.
STEERS = 0.2


def _having(evidence: Evidence, name: str, variable: str) -> Result:
    """Returns a result, unless the first release stored it without the variable."""
    if variable not in evidence[name].data:
        raise NotRunError(name, f"{name} was made by an older method")
    return evidence[name]


def _coordinate_heads(evidence: Evidence, name: str) -> tuple[list[Head], xr.DataArray]:
    """Finds the coordinate heads and the sign of each one's diagonal, on the choosing tables alone.

    They are those of the top heads whose diagonal is distinct there, however few, or else the best head.
    """
    data, chosen = _having(evidence, name, "specific_contrast").data, evidence.chosen(name)
    best = chosen.top(evidence.top)
    distinct = chosen.at(best)["strength_low"] > DISTINCT
    heads = [head for head, is_distinct in zip(best, distinct, strict=True) if is_distinct] or best[:1]
    weight = data["weight"].where(data["table"].isin(list(chosen.tables)), 0)
    contrast = evidence.ranking(name).at(heads)["specific_contrast_by_example"].weighted(weight).mean("example")
    return heads, xr.where(contrast < 0, -1, 1)


class _Diagonal(NamedTuple):
    """The data of the coordinate heads on held-out tables, and the sign that each head was chosen with."""

    data: xr.Dataset
    sign: xr.DataArray

    @classmethod
    def of(cls, evidence: Evidence, chosen_by: str, tested_in: str) -> "_Diagonal":
        heads, sign = _coordinate_heads(evidence, chosen_by)
        _having(evidence, tested_in, "specific_contrast")
        return cls(held_out(evidence, tested_in, heads), sign)

    def mean(self, measure: str) -> xr.DataArray:
        """Averages a measure over the heads, with those of a negative diagonal turned over."""
        return (self.data[f"{measure}_by_example"] * self.sign).mean("rank")

    def is_distinct(self) -> Check:
        negative = int((self.sign < 0).sum())
        heads = f"{self.sign.size - negative} positive and {negative} negative heads"
        label = f"diagonal contrast less that for shuffled labels, held out, in {heads}"
        return above(label, self.mean("specific_contrast"), DISTINCT, self.data["weight"])


@claim("CL 3.3, Figure 4", "a distinct diagonal")
def coordinate_heads_match_columns(evidence: Evidence) -> list[Check]:
    """At the asked column's name, some heads' queries single out that column's cells, in tables with other content."""
    return [_Diagonal.of(evidence, AT_THE_NAME, AT_THE_NAME).is_distinct()]


@claim("CL D.2.3, Figure 17", "in Llama, a negative diagonal, put down to attention from the last token")
def coordinate_heads_match_from_the_last_token(evidence: Evidence) -> list[Check]:
    """At the last token, some heads' queries single out the asked column's cells, in tables with other content."""
    return [_Diagonal.of(evidence, AT_THE_END, AT_THE_END).is_distinct()]


@claim("CL 3.3, Figure 4", "the projections exploit RoPE", presupposes=coordinate_heads_match_columns)
def rope_makes_the_diagonal(evidence: Evidence) -> list[Check]:
    """Most of the coordinate heads' contrast, beyond what rotation draws with no labels, is lost without rotation."""
    diagonal = _Diagonal.of(evidence, AT_THE_NAME, AT_THE_NAME)
    lost = diagonal.mean("rotation_gain") - diagonal.mean("unrotated_specific_contrast")
    return [above("what rotation adds, less the unrotated contrast", lost, 0, diagonal.data["weight"])]


@claim("CL 3.3", "90% of the top 20 lie in Stage II", presupposes=coordinate_heads_match_columns)
def coordinate_heads_are_in_stage_two(evidence: Evidence) -> list[Check]:
    """Most coordinate heads lie in Stage II."""
    # This comes first since, without RoPE, "not applicable" is the reason whatever the stages.
    _having(evidence, AT_THE_NAME, "specific_contrast")
    return concentrated(evidence, AT_THE_NAME, placed_stages(evidence).locating, "II")


@claim("CL 6.3, Figure 10b", "the diagonal remains for every asked column")
def coordinate_heads_serve_several_columns(evidence: Evidence) -> list[Check]:
    """The coordinate heads found on single cells single out each of several asked columns."""
    diagonal = _Diagonal.of(evidence, AT_THE_NAME, SEVERAL)
    later = diagonal.mean("later_specific_contrast")
    return [
        diagonal.is_distinct(),
        above("the same, without the column that is named first", later, DISTINCT, diagonal.data["weight"]),
    ]


class _Steered(NamedTuple):
    """What one kind of vector did to each table, over all shifts."""

    effect: xr.DataArray
    weight: xr.DataArray
    moved: xr.DataArray
    strayed: xr.DataArray

    @classmethod
    def of(cls, evidence: Evidence, method: str, least_shift: int = 1) -> "_Steered":
        data = _having(evidence, "steering", "strayed").data.sel(vector=method, drop=True)
        data = data.isel(shift=abs(data["shift"]) >= least_shift)
        weight = data["weight"].sum("shift")
        effect = (data["effect_by_example"] * data["weight"]).sum("shift") / weight.where(weight > 0)
        return cls(effect, weight, data["moved_by_example"].mean("shift"), data["strayed_by_example"].mean("shift"))

    def lands_as_aimed(self) -> Check:
        """Spoiling the answer, or pushing it to the table's edge, hits the column aimed at now and then."""
        return above("answers moved, less those from any third column", self.moved - self.strayed, 0)


@claim("CL 5.1, Figure 8", "k times the unit vector moves the lookup k columns")
def a_unit_vector_steers(evidence: Evidence) -> list[Check]:
    """Adding k times the unit shift vector at the asked column's header moves the lookup by k columns."""
    unit, random = _Steered.of(evidence, "unit"), _Steered.of(evidence, "random")
    far = _Steered.of(evidence, "unit", least_shift=2)
    return [
        above("effect", unit.effect, STEERS, unit.weight),
        above("for shifts of 2 or more", far.effect, STEERS, far.weight),
        above("less a random vector's", unit.effect - random.effect, 0, unit.weight),
        above("answers moved, less a random vector's", unit.moved - random.moved, 0),
        unit.lands_as_aimed(),
    ]


@claim("CL 5.2, Figure 9 and Table 4", "sums match direct vectors, whose effects are 0.20 to 1.08")
def shift_vectors_compose(evidence: Evidence) -> list[Check]:
    """A sum of two shift vectors steers as well as the direct one, and better than a wrong sum."""
    composed, direct, wrong = (_Steered.of(evidence, method) for method in ("composed", "direct", "wrong sum"))
    return [
        above("effect of the sums", composed.effect, STEERS, composed.weight),
        below("the direct vector's, less theirs", direct.effect - composed.effect, 0.1, composed.weight),
        above("theirs, less a wrong sum's", composed.effect - wrong.effect, 0, composed.weight),
        above("answers moved, less a wrong sum's", composed.moved - wrong.moved, 0),
        composed.lands_as_aimed(),
    ]
