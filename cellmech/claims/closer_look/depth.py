"""CLK's claims on the depth at which predictions settle (5 and D.2)."""

from cellmech.claims.closer_look.common import scaled, with_maths
from cellmech.claims.closer_look.reading import reader_claim
from cellmech.claims.common import enough_tables
from cellmech.claims.verdicts import Check
from cellmech.results.intervals import Interval, stored_interval
from cellmech.results.saved_run import Evidence


def _depth(evidence: Evidence, measure: str, task: str, rule: str, shift: int = 0) -> Interval:
    """Returns a depth, or a gap between depths, as a share of the layers."""
    data = evidence["effective-depth"].data
    return scaled(stored_interval(data.sel(task=task, rule=rule), measure), shift, data.sizes["layer"])


@reader_claim("CLK 5 and D.2, Table 6", "most models settle at 75% to 90% of their layers")
def predictions_settle_late(evidence: Evidence) -> list[Check]:
    """On tables the prediction settles only after three quarters of the layers, by either rule."""
    enough_tables(evidence, "effective-depth")
    # Layer 0 is one layer used, and exactly three quarters is late enough.
    return [
        Check(f"share of layers used, by {rule}", _depth(evidence, "depth", "tables", rule, 1), "above", 0.749)
        for rule in ("overlap", "kl")
    ]


def _depth_gaps(evidence: Evidence, rule: str) -> dict[str, Interval]:
    """Returns each table task's depth less that of maths, under a label for its check.

    Maths is worked step by step, so tables in that style are the control.
    """
    tasks = with_maths(evidence, "effective-depth")["task"].drop_sel(task="maths").to_numpy()
    return {f"{task} less maths, in shares of the layers": _depth(evidence, "depth_gap", task, rule) for task in tasks}


@reader_claim("CLK 5, Table 2", "KL depth is greater on tables than on GSM8K in 5 of 7 models")
def tables_refine_longer_than_maths(evidence: Evidence) -> list[Check]:
    """The output distribution converges later on tables than on arithmetic."""
    return [Check(label, gap, "above", 0) for label, gap in _depth_gaps(evidence, "kl").items()]


@reader_claim("CLK 5, Table 2", "overlap depths are broadly comparable: within 6% of the layers in 6 of 7 models")
def answers_form_as_deep_as_in_maths(evidence: Evidence) -> list[Check]:
    """The top tokens appear at about the same depth on tables as on arithmetic."""
    checks = []
    for label, gap in _depth_gaps(evidence, "overlap").items():
        checks += [Check(label, gap, "below", 0.1), Check(label, gap, "above", -0.1)]
    return checks
