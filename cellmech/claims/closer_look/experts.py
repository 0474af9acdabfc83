"""CLK's claims on the experts that read tables (6)."""

from cellmech.claims.closer_look.common import by_third, question_gate, with_maths
from cellmech.claims.closer_look.reading import reader_claim
from cellmech.claims.common import enough_tables
from cellmech.claims.verdicts import Check, above, claim
from cellmech.results.experts import drawn_overlap, overlap_interval
from cellmech.results.intervals import count_tables
from cellmech.results.saved_run import Evidence
from cellmech.results.statistics import drawn_interval, drawn_means, entropy


@reader_claim("CLK 6, Figure 4", "expert entropy is lowest in the middle layers of all three models")
def experts_narrow_in_the_middle(evidence: Evidence) -> list[Check]:
    """Table tokens go to fewer experts in the middle layers than before or after."""
    share = evidence["table-experts"].data["share_by_example"].sel(task="tables", drop=True)
    enough_tables(evidence, "table-experts")
    early, middle, late = by_third(entropy(drawn_means(share), "expert"))
    return [
        Check("entropy, middle less early", drawn_interval(middle - early, count_tables(share)), "below", 0),
        Check("middle less late", drawn_interval(middle - late, count_tables(share)), "below", 0),
    ]


@reader_claim("CLK 6, Takeaway 4", "middle layers' table experts overlap minimally with maths experts")
def table_experts_are_not_maths_experts(evidence: Evidence) -> list[Check]:
    """In the middle layers, table tokens and the prose of maths problems share hardly more of their top
    experts than chance gives, while two halves of the tables share more.
    """
    data, count = with_maths(evidence, "table-experts"), evidence["table-experts"].settings["count"]
    middle = by_third(drawn_overlap(data["share_by_example"], count))[1] / count
    maths, tables = (middle.sel(against=other, drop=True) for other in ("maths", "other tables"))
    chance, fewest = data["overlap_chance"] / count, count_tables(data["share_by_example"])
    return [
        Check("share in common, less chance", overlap_interval(maths - chance, fewest, count), "below", 0.15),
        Check(
            "less the share that halves of the tables have", overlap_interval(maths - tables, fewest, count), "below", 0
        ),
    ]


@claim("beyond CLK 6", "not tested there", gate=question_gate)
def table_experts_are_needed(evidence: Evidence) -> list[Check]:
    """Keeping table tokens from the middle layers' table experts costs accuracy, and more than keeping them
    from random experts does.
    """
    drop = evidence["expert-rerouting"].data["drop_by_example"].drop_sel(condition="untouched")
    own, random = drop.sel(condition="table experts"), drop.drop_sel(condition="table experts")
    return [above("accuracy lost", own, 0), above("less the random sets' mean", own - random.mean("condition"), 0)]
