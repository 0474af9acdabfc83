"""Analyses of real questions: attention, depth, experts, masking, input design and retrieval."""
