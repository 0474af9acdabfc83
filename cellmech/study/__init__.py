"""Studies: presets, the analyses in order, and the folder that they fill."""
