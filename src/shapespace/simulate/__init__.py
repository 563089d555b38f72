"""Simulated experiments on migrating cells, with ground truth."""
