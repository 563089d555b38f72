"""Selection of a segmenter by its name or by the path of its model."""

import os
from importlib import import_module
from pathlib import Path

import numpy as np

from shapespace.core.errors import InputError
from shapespace.segmentation.segmenter import MeanShiftSegmenter, Segmenter
from shapespace.settings import BUILT_IN_SEGMENTERS, CELLPOSE, MEAN_SHIFT, PHASE_CONTRAST


class CellposeSegmenter:
    """A `Segmenter` that runs the default model of Cellpose 4, which downloads it on first use."""

    def __init__(self, device: str | None = None) -> None:
        try:
            from cellpose.models import CellposeModel
        except ImportError as error:
            raise InputError(
                f"The segmenter {CELLPOSE} requires the package {error.name}. In shapespace's "
                'source directory, run: pip install ".[cellpose]"'
            ) from error
        try:
            torch_device = import_module("torch").device(device) if device else None
            # With gpu=True and no device, Cellpose falls back to the CPU.
            self._model = CellposeModel(gpu=True, device=torch_device)
        except (AssertionError, OSError, RuntimeError) as error:
            raise InputError(
                f"Cellpose could not load its model with device={device!r}: {error}. Check "
                "--device, and the internet connection that its first use needs."
            ) from error

    def __call__(self, image: np.ndarray) -> np.ndarray:
        masks, _flows, _styles = self._model.eval(image)
        return np.asarray(masks)


def load_segmenter(segmenter: str | os.PathLike[str], *, device: str | None = None) -> Segmenter:
    """Load a segmenter: a callable from an image, shape (height, width), to its label image.

    Parameters
    ----------
    segmenter : str or path-like
        ``"mean-shift"``, ``"phase-contrast"``, ``"cellpose"``, or the path of a trained model.
    device : str, optional
        The PyTorch device of Cellpose, such as ``"cpu"``; by default a GPU if there is one. The
        other segmenters run on the CPU.

    Returns
    -------
    Segmenter
        It can also be the ``segmenter`` option of `Study.run` or `read_outlines`.

    Raises
    ------
    InputError
        If ``segmenter`` is neither a name nor a valid model file, or Cellpose is not installed.

    Examples
    --------
    >>> int(load_segmenter("mean-shift")(np.zeros((64, 64))).max())
    0
    """
    if segmenter == MEAN_SHIFT:
        return MeanShiftSegmenter()
    if segmenter == CELLPOSE:
        return CellposeSegmenter(device)
    if segmenter != PHASE_CONTRAST and not Path(segmenter).is_file():
        raise InputError(
            f"The segmenter {segmenter} is not a model file. Give one of "
            f"{', '.join(BUILT_IN_SEGMENTERS)}, or a file that `shapespace train` wrote."
        )
    from shapespace.segmentation.network import NetworkSegmenter

    return NetworkSegmenter.load(segmenter)
