"""Import libraries that may not be installed, with an error that says how to install them."""

from importlib import import_module
from types import ModuleType

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile


def import_h5py(source: object) -> ModuleType:
    """Return the h5py module, or raise InputError naming ``source``, the file that requires it."""
    try:
        return import_module("h5py")
    except ImportError as error:
        raise InputError(
            f"{source}: this is an HDF5 format, which requires h5py, and h5py has no build for "
            "Python 3.15. Install shapespace with Python 3.14."
        ) from error


def import_vendor_library(module_name: str, file: InputFile) -> ModuleType:
    """Return the module that decodes ``file``, a library of the extra ``vendor``.

    Raises InputError if the module is missing, or if ``file`` is in a zip archive: these
    libraries are given a path on disk.
    """
    if file.archive is not None:
        raise InputError(f"{file}: this format cannot be read within a zip. Unpack the zip.")
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"{file}: this format requires the package {module_name}. In shapespace's source "
            'directory, run: pip install ".[vendor]"'
        ) from error
