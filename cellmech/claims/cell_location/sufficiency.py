"""What CL implies and does not test: that its heads are the circuit."""

from cellmech.claims.verdicts import Check, above, claim
from cellmech.results.saved_run import Evidence


@claim("beyond CL 3 and 4", "not tested there")
def head_families_are_sufficient(evidence: Evidence) -> list[Check]:
    """Together, CL's head families keep most of the answer when every other head is corrupted."""
    checks = []
    for axis in ("column", "row"):
        data = evidence[f"{axis}-sufficiency"].data
        kept, weight = data["faithfulness_by_example"], data["weight"]
        checks += [
            above(f"faithfulness for {axis}s", kept, 0.8, weight),
            above(f"less matched random heads', for {axis}s", kept - data["random_faithfulness_by_example"], 0, weight),
        ]
    return checks
