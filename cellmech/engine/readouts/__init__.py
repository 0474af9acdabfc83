"""What is rebuilt from a model's parts, and the checks that hold each such readout to the model's own pass."""
