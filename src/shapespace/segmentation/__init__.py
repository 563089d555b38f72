"""Cells from raw images: arrays in, label images out."""
