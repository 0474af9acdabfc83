"""How an analysis goes on without a readout that only some of its measures need."""

import warnings

from cellmech.analyses.mapping import Analysis
from cellmech.engine.readouts.findings import finding
from cellmech.errors import CellmechWarning


def can_read(analysis: Analysis, readout: str) -> bool:
    """Say whether a readout may be used. If not, warn, and give the reason under the result's `refused`."""
    found = finding(analysis.adapter, readout)
    if found.status != "right":
        analysis.notes.setdefault("refused", {})[readout] = found.reason
        warnings.warn(f"{found.reason} The result leaves out what needs it.", CellmechWarning, stacklevel=3)
    return found.status == "right"


def refused_among(analysis: Analysis, *readouts: str) -> tuple[str, ...]:
    """Name those of the readouts that are refused. Records then lack something, so their key must hold these."""
    return tuple(name for name in readouts if finding(analysis.adapter, name).status == "refused")
