"""Figures and pages about a user's own table."""
