"""Encode tables and outlines in the export formats."""
