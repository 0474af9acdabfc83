"""Each paper's claims, as checks on results. `pytest --pyargs cellmech.claims` runs them as tests."""
