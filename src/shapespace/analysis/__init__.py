"""Analyses of shapes and their coordinates. They return numbers; `report` formats them."""
