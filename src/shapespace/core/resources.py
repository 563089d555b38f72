"""Checks that an operation fits in memory or on disk, made before it starts."""

import shutil
from pathlib import Path

import psutil
from rich.filesize import decimal

from shapespace.core.errors import InputError

_MAX_MEMORY_FRACTION = 0.8


def require_memory(byte_count: float, operation: str, hint: str) -> None:
    """Raise InputError if ``byte_count`` exceeds 80% of the physical memory.

    The message starts with the noun phrase ``operation`` and ends with the sentence ``hint``.
    """
    total_bytes = psutil.virtual_memory().total
    if byte_count > _MAX_MEMORY_FRACTION * total_bytes:
        raise InputError(
            f"{operation} needs {decimal(int(byte_count))} of memory, "
            f"and this computer has {decimal(total_bytes)} in total. {hint}"
        )


def require_disk_space(byte_count: float, directory: Path, operation: str) -> None:
    """Raise InputError if the file system of ``directory`` has less than ``byte_count`` free."""
    free_bytes = shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        raise InputError(
            f"{operation} needs {decimal(int(byte_count))} more in {directory.parent}, where "
            f"{decimal(free_bytes)} are free. Free some disk space, or choose another disk."
        )
