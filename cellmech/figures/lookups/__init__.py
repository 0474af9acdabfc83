"""Figures of the analyses of generated lookups."""
