"""The steps of a study, in the order of the papers."""
