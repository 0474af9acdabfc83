"""Figures of results, and the pages that hold them."""
