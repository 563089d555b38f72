"""Conversion factors from the unit names in files to µm and minutes."""

import re

PIXEL_UNITS = frozenset({"", "px", "pixel", "pixels"})

_MICROMETRES_PER_UNIT = {
    **dict.fromkeys(["μm", "um", "micron", "micrometer", "micrometre"], 1.0),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-3),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 1e4),
    **dict.fromkeys(["m", "meter", "metre"], 1e6),
    **dict.fromkeys(["in", "inch", "inches"], 25400.0),
}
_MINUTES_PER_UNIT = {
    **dict.fromkeys(["μs", "us", "microsecond"], 1 / 60e6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1 / 60e3),
    **dict.fromkeys(["s", "sec", "second"], 1 / 60),
    **dict.fromkeys(["m", "min", "minute"], 1.0),
    **dict.fromkeys(["h", "hr", "hour"], 60.0),
    **dict.fromkeys(["d", "day"], 1440.0),
}


def get_micrometres_per_unit(unit: str) -> float | None:
    """Return the length of ``unit`` in µm, or None if it is not a physical length."""
    return _get_factor(unit, _MICROMETRES_PER_UNIT)


def get_minutes_per_unit(unit: str) -> float | None:
    """Return the duration of ``unit`` in minutes, or None if it is not a physical time."""
    return _get_factor(unit, _MINUTES_PER_UNIT)


def _get_factor(unit: str, factors: dict[str, float]) -> float | None:
    # ImageJ writes the micro sign as an escape sequence, and casefold maps that sign to Greek mu.
    name = re.sub(r"\\u00b5|\\u03bc", "μ", unit.strip().casefold())
    return factors.get(name) or factors.get(name.removesuffix("s"))
