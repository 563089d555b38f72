"""Errors that the user can fix. The command-line interface prints them without a traceback."""

import os

# Starts a note about an input if its results may be wrong. Such notes are shown first.
WARNING_PREFIX = "Warning: "


class ShapeSpaceError(Exception):
    """Base class of all shapespace errors. The message gives the location, cause and remedy."""


class InputError(ShapeSpaceError, ValueError):
    """A file, array or setting is invalid."""


class StudyError(ShapeSpaceError):
    """A study directory cannot be opened or written."""


USER_ERRORS = (ShapeSpaceError, OSError, MemoryError)


def format_error_message(error: Exception) -> str:
    """Return the user-facing message for ``error``, an instance of one of `USER_ERRORS`."""
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if error.filename else ""
        # Arrow's strerror is verbose, and NumPy sets no errno for a short write.
        cause = os.strerror(error.errno) if error.errno else f"Reading or writing failed ({error})"
        return f"{prefix}{cause}. Check the path, permissions and disk space."
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs, and try again."
    return str(error)
