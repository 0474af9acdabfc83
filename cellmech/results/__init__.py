"""Results: labelled numbers with intervals and provenance, which open without a model."""
