"""Comparison of groups of cells, by default with the replicate as the experimental unit."""
