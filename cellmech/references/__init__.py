"""Models whose weights are set by hand, so that the way they find a cell is known."""
