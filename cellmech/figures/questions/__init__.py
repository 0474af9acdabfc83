"""Figures of the analyses of real questions."""
