"""One test for each claim. Give `--cellmech-model NAME`, or `--cellmech-run DIR` for a saved study."""

from collections.abc import Callable

import pytest

from cellmech.claims.registry import CLAIMS
from cellmech.claims.verdicts import Claim


@pytest.mark.parametrize("name", CLAIMS)
def test_claim(name: str, cellmech_verify: Callable[[Claim], None]) -> None:
    cellmech_verify(CLAIMS[name])
