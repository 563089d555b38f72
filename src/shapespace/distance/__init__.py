"""Distances between outlines, nearest neighbours, alignment and mean shapes."""
