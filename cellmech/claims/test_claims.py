"""One test for each claim. Give `--cellmech-model NAME`, or `--cellmech-run DIR` for a saved study."""

from collections.abc import Callable


def test_claim(cellmech_claim: str, cellmech_verify: Callable[[str], None]) -> None:
    cellmech_verify(cellmech_claim)
