"""Detected objects, their linking into tracks, and quality control."""
