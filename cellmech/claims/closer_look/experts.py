"""CLK's claims on the experts that read tables (6)."""

import xarray as xr

from cellmech.claims.closer_look.common import LEAST_ACCURACY, by_third, question_gate, with_maths
from cellmech.claims.closer_look.reading import reader_claim
from cellmech.claims.common import enough_tables
from cellmech.claims.verdicts import Check, above, claim
from cellmech.results.experts import drawn_overlap, overlap_interval
from cellmech.results.intervals import Interval, count_tables
from cellmech.results.saved_run import Evidence
from cellmech.results.statistics import drawn_interval, drawn_means, entropy

# In nats. DeepSeek-V2-Lite's whole curve in CLK's Figure 4 spans about 0.15.
LEAST_NARROWING = 0.01
# In shares of a layer's top experts: up to about one expert in eight is minimal, and half of one is a difference.
MINIMAL_OVERLAP, LEAST_OVERLAP = 0.15, 0.05


@reader_claim("CLK 6, Figure 4", "expert entropy is lowest in the middle layers of all three models")
def experts_narrow_in_the_middle(evidence: Evidence) -> list[Check]:
    """Table tokens go to fewer experts in the middle layers than before or after."""
    share = evidence["table-experts"].data["share_by_example"].sel(task="tables", drop=True)
    enough_tables(evidence, "table-experts")
    early, middle, late = by_third(entropy(drawn_means(share), "expert"))
    tables = count_tables(share)
    return [
        Check("entropy, middle less early", drawn_interval(middle - early, tables), "below", -LEAST_NARROWING),
        Check("middle less late", drawn_interval(middle - late, tables), "below", -LEAST_NARROWING),
    ]


def _in_common(evidence: Evidence) -> xr.DataArray:
    """Returns the share of a layer's table experts that are also the most used elsewhere, less chance, in each draw."""
    data, count = with_maths(evidence, "table-experts"), evidence["table-experts"].settings["count"]
    return (drawn_overlap(data["share_by_example"], count) - data["overlap_chance"]) / count


def _bounded(evidence: Evidence, draws: xr.DataArray) -> Interval:
    """Gives an interval to a share from `_in_common`, or to a difference of two."""
    found = evidence["table-experts"]
    return overlap_interval(draws, count_tables(found.data["share_by_example"]), found.settings["count"])


@reader_claim("CLK 6, Takeaway 4", "middle layers' table experts overlap minimally with maths experts")
def table_experts_are_not_maths_experts(evidence: Evidence) -> list[Check]:
    """In the middle layers, table tokens and the prose of maths problems share hardly more of their top
    experts than chance gives, while two halves of the tables share more.
    """
    middle = by_third(_in_common(evidence))[1]
    maths, tables = (middle.sel(against=other, drop=True) for other in ("maths", "other tables"))
    return [
        Check("share in common, less chance", _bounded(evidence, maths), "below", MINIMAL_OVERLAP),
        Check("less that of two halves of the tables", _bounded(evidence, maths - tables), "below", -LEAST_OVERLAP),
    ]


@reader_claim("CLK 6, Figure 4", "early and late layers share general-purpose experts between tables and maths")
def outer_layers_share_experts_with_maths(evidence: Evidence) -> list[Check]:
    """In the early layers and in the late ones, tables and maths share more of their top experts than chance
    gives, and more than they do in the middle layers.
    """
    early, middle, late = by_third(_in_common(evidence).sel(against="maths", drop=True))
    return [
        Check("share in common, less chance, early", _bounded(evidence, early), "above", LEAST_OVERLAP),
        Check("share in common, less chance, late", _bounded(evidence, late), "above", LEAST_OVERLAP),
        Check("early less middle", _bounded(evidence, early - middle), "above", LEAST_OVERLAP),
        Check("late less middle", _bounded(evidence, late - middle), "above", LEAST_OVERLAP),
    ]


@claim("beyond CLK 6", "not tested there", gate=question_gate)
def table_experts_are_needed(evidence: Evidence) -> list[Check]:
    """Keeping table tokens from the middle layers' table experts costs accuracy, and more than keeping them
    from random experts does.
    """
    drop = evidence["expert-rerouting"].data["drop_by_example"].drop_sel(condition="untouched")
    own, random = drop.sel(condition="table experts"), drop.drop_sel(condition="table experts")
    return [
        above("accuracy lost", own, LEAST_ACCURACY, share=False),
        above("less the random sets' mean", own - random.mean("condition"), LEAST_ACCURACY, share=False),
    ]
