"""Analyses of any two prompts: patching, attribution and circuits."""
