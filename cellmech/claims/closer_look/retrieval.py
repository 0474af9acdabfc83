"""CLK's claims on retrieval heads (E.1)."""

from cellmech.claims.closer_look.common import question_gate, scaled
from cellmech.claims.common import enough_tables
from cellmech.claims.verdicts import Check, above, claim, require
from cellmech.errors import InconclusiveError
from cellmech.results.intervals import stored_interval
from cellmech.results.saved_run import Evidence


def _shares_retrieval_heads(evidence: Evidence, ranking: str) -> list[Check]:
    data = evidence["retrieval-overlap"].data
    if ranking not in data["ranking"]:
        raise InconclusiveError(f"there is no ranking of {ranking}")
    enough_tables(evidence, ranking.replace(" ", "-"))
    retrieving = above("their score", data["top_score_by_example"], 0.1)
    require(retrieving, "no heads are shown to retrieve in the needle test")
    own = data.sel(ranking=ranking)
    shared = stored_interval(own, "overlap")
    return [
        Check("share of top heads in common", shared, "above", 0.5),
        Check("less chance within the same layers", scaled(shared, -float(own["layer_chance"])), "above", 0),
    ]


@claim(
    "CLK E.1, Figure 9",
    "the top 32 retrieval heads lie predominantly where the table's norm is high",
    gate=question_gate,
)
def retrieval_heads_carry_the_table(evidence: Evidence) -> list[Check]:
    """Most heads that copy from prose are also among those that write most from the table."""
    return _shares_retrieval_heads(evidence, "table heads")


@claim("CLK E.1 with CL 3.4", "not tested in either paper")
def retrieval_heads_are_movers(evidence: Evidence) -> list[Check]:
    """Most heads that copy from prose are also among those that move a cell to the answer."""
    return _shares_retrieval_heads(evidence, "mover heads")
