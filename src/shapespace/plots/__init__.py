"""The figures of the report, as functions that draw on Matplotlib axes given by the caller."""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use, because Matplotlib imports slowly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
