"""Hypothesis tests, multiplicity, folds and regression on plain arrays."""
