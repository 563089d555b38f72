"""Batches of polygons: measurement, resampling, tracing, rasterization and overlap."""
