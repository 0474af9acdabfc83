"""Every claim, in the order of the papers."""

from types import ModuleType

from cellmech.claims.cell_location import binding, counting, geometry, stages, sufficiency
from cellmech.claims.closer_look import attention, depth, experts, input_design, reading, retrieval
from cellmech.claims.verdicts import Claim, Verdict
from cellmech.errors import suggest
from cellmech.results.saved_run import Evidence

# Every claim cites its source by one of these letters, so whatever shows claims opens with this.
PAPERS = (
    "CL is the cell-location paper, “How Do Language Models Understand Tables?” (arXiv 2602.08548). "
    "CLK is the closer-look paper, “A Closer Look into LLMs for Table Understanding” (arXiv 2603.15402)."
)


class _Claims(dict[str, Claim]):
    def __missing__(self, name: str) -> Claim:
        raise KeyError(f"There is no claim {name!r}.{suggest(name, self)}")


def _claims_of(*modules: ModuleType) -> dict[str, Claim]:
    """Gathers the modules' claims by name, in the order in which they are written."""
    claims = {}
    for module in modules:
        for value in vars(module).values():
            if isinstance(value, Claim):
                claims[value.name] = value
    return claims


CELL_LOCATION = _claims_of(stages, binding, geometry, counting, sufficiency)
CLOSER_LOOK = _claims_of(reading, attention, depth, experts, input_design, retrieval)
CLAIMS = _Claims(CELL_LOCATION | CLOSER_LOOK)


def judge_all(evidence: Evidence) -> list[Verdict]:
    """Judges every claim on the same evidence."""
    return [claim.judge(evidence) for claim in CLAIMS.values()]
