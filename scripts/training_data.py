"""The public data sets behind the built-in model, and their split into training and validation."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
import roifile
import tifffile

DATA_CREDITS = [
    "usiigaci: Tsai, Gajda, Sloan, Rares, Chou and Shen; github.com/oist/Usiigaci; MIT licence",
    "mdamb231: Wiggins et al., Nat Commun 2023; github.com/uoy-research/CellPhePy; MIT licence",
]
# Three fields of large cells (field 1 is the first frame of the movie) and three of small cells.
VALIDATION_FIELDS = (1, 12, 24, 14, 34, 44)
MDAMB231_TRAINING_FRAMES = range(0, 20, 2)


def read_usiigaci(data_directory: Path) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return the image and the label image of each field, by field number."""
    directory = data_directory / "usiigaci"
    return {
        int(path.stem.removeprefix("field")): (
            tifffile.imread(path),
            cv2.imread(directory / "labels" / f"{path.stem}.png", cv2.IMREAD_UNCHANGED).astype(
                "i4"
            ),
        )
        for path in sorted((directory / "images").glob("field*.tif"))
    }


def read_mdamb231(data_directory: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the image and the label image of each frame; labels are track numbers."""
    directory = data_directory / "mdamb231"
    images = [tifffile.imread(path) for path in sorted((directory / "frames").glob("*.tif"))]
    labels = [np.zeros(image.shape, np.int32) for image in images]
    tracks: dict[str, int] = {}
    for roi in roifile.roiread(directory / "RoiSet.zip"):
        if roi.position <= len(images):
            track = tracks.setdefault(roi.name, len(tracks) + 1)
            cv2.fillPoly(labels[roi.position - 1], [roi.coordinates().astype(np.int32)], track)
    return list(zip(images, labels, strict=True))
