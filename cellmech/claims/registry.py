"""Every claim, in the order of the papers."""

from cellmech.claims import binding, closer_look, counting, geometry, stages, sufficiency
from cellmech.claims.verdicts import Claim, Verdict
from cellmech.results.saved_run import Evidence

_MODULES = (stages, binding, geometry, counting, sufficiency, closer_look)

CLAIMS: dict[str, Claim] = {
    claim.name: claim for module in _MODULES for claim in vars(module).values() if isinstance(claim, Claim)
}


def judge_all(evidence: Evidence) -> list[Verdict]:
    return [claim.judge(evidence) for claim in CLAIMS.values()]
