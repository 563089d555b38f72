"""Decode image files one frame at a time, with their axes and calibration."""
