"""CLK's claims on the depth at which predictions settle (5 and D.2)."""

from cellmech.claims.closer_look.common import scaled, with_maths
from cellmech.claims.closer_look.reading import reader_claim
from cellmech.claims.common import enough_tables
from cellmech.claims.verdicts import Check
from cellmech.results.intervals import Interval, stored_interval
from cellmech.results.saved_run import Evidence

# CLK calls Llama 3.1's depths comparable, and they lie 4 of its 32 layers apart.
COMPARABLE = 0.15


def _depth(evidence: Evidence, measure: str, task: str, rule: str, shift: int = 0) -> Interval:
    """Returns a depth, or a gap between depths, as a share of the layers."""
    data = evidence["effective-depth"].data
    return scaled(stored_interval(data.sel(task=task, rule=rule), measure), shift, data.sizes["layer"])


def _layers_used(evidence: Evidence, task: str, rule: str) -> Interval:
    """Returns the share of the layers that have run when the prediction settles. Layer 0 is one layer used."""
    return _depth(evidence, "depth", task, rule, shift=1)


def _lens_decodes(evidence: Evidence, task: str) -> Check:
    """Checks that the lens shows the top tokens before the last layer, which always counts as settled."""
    return Check(f"share of layers used on {task}, by overlap", _layers_used(evidence, task, "overlap"), "below", 1)


@reader_claim("CLK 5 and D.2, Table 6", "most models settle at 75% to 90% of their layers")
def predictions_settle_late(evidence: Evidence) -> list[Check]:
    """On tables the prediction settles only after three quarters of the layers, by either rule, and its top tokens
    show before the last layer.
    """
    enough_tables(evidence, "effective-depth")
    # Exactly three quarters is late enough.
    late = [
        Check(f"share of layers used, by {rule}", _layers_used(evidence, "tables", rule), "above", 0.749)
        for rule in ("overlap", "kl")
    ]
    return [*late, _lens_decodes(evidence, "tables")]


def _table_tasks(evidence: Evidence) -> list[str]:
    """Names the tasks to set against maths. Maths is worked step by step, so tables in that style are the control."""
    return with_maths(evidence, "effective-depth")["task"].drop_sel(task="maths").to_numpy().tolist()


def _less_maths(evidence: Evidence, task: str, rule: str) -> tuple[str, Interval]:
    """Returns a task's depth less that of maths, after a label for its check."""
    return f"{task} less maths, in shares of the layers", _depth(evidence, "depth_gap", task, rule)


@reader_claim("CLK 5, Table 2", "KL depth is greater on tables than on GSM8K in 5 of 7 models")
def tables_refine_longer_than_maths(evidence: Evidence) -> list[Check]:
    """The output distribution converges later on tables than on arithmetic."""
    tasks = _table_tasks(evidence)
    later = [Check(*_less_maths(evidence, task, "kl"), "above", 0) for task in tasks]
    return later + [_lens_decodes(evidence, task) for task in tasks]


@reader_claim("CLK 5, Table 2", "overlap depths are broadly comparable: within 13% of the layers in all 7 models")
def answers_form_as_deep_as_in_maths(evidence: Evidence) -> list[Check]:
    """The top tokens appear at about the same depth on tables as on arithmetic, after the first layer and before
    the last.
    """
    tasks, data, checks = _table_tasks(evidence), evidence["effective-depth"].data, []
    for task in tasks:
        label, gap = _less_maths(evidence, task, "overlap")
        checks += [Check(label, gap, "below", COMPARABLE), Check(label, gap, "above", -COMPARABLE)]
    checks += [_lens_decodes(evidence, task) for task in (*tasks, "maths")]
    first_seen = stored_interval(data.sel(task="tables", rule="overlap"), "depth")
    return [*checks, Check("layer in which they appear on tables", first_seen, "above", 0)]
