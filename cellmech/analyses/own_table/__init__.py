"""Analyses of a table of the user's own."""
