"""Analyses of generated lookups: accuracy, binding, ablation, coordinates, probes, noise and steering."""
