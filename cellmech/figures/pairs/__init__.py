"""Figures of what patching between two prompts shows."""
