"""Each paper's claims, as checks on results. `pytest --pyargs cellmech.claims` runs them as tests."""

from cellmech.claims.registry import CLAIMS
from cellmech.claims.verdicts import above, below

__all__ = ["CLAIMS", "above", "below"]
