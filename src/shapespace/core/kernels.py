"""Compilation and on-disk caching of Numba kernels."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, DTypeLike


def kernel[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Compile ``function`` on its first call, and cache the machine code on disk.

    The kernel releases the GIL, and division by zero gives inf or NaN as in NumPy.
    """
    # Numba invalidates its cache only when the kernel's source file changes, so after an upgrade
    # it would run code compiled from outdated sibling modules. __qualname__ is in the cache key.
    function.__qualname__ += "_" + _hash_sources(Path(function.__code__.co_filename).parent)
    try:
        return njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:
        # Neither the installation nor the home directory is writable, as in many containers.
        return njit(nogil=True, error_model="numpy")(function)


def as_kernel_input(array: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Return ``array`` as a C-contiguous, read-only view of type ``dtype``.

    Numba compiles separately for writable and read-only arrays. This view gives in-memory arrays
    and read-only memory maps the same signature.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@cache
def _hash_sources(directory: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:8]
