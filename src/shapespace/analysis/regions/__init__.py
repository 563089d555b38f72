"""Regions of the map: grid cells, self-organising map nodes, clusters and drawn polygons."""
