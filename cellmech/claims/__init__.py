"""Each paper's claims, as checks on results. `pytest --pyargs cellmech.claims` runs them as tests."""

from cellmech.claims.checks import above, below
from cellmech.claims.registry import CLAIMS

__all__ = ["CLAIMS", "above", "below"]
