"""Reference label images, and accuracy metrics of a segmentation against them."""

import io
import zipfile
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import roifile
import tifffile
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage.draw import polygon
from skimage.segmentation import find_boundaries

from shapespace.distance.pairwise import pairwise_distances
from shapespace.outlines.outlines import Outlines
from shapespace.segmentation.masks import iter_objects
from shapespace.segmentation.splitting import find_suspected_clumps
from shapespace.simulate.experiment import simulate_experiment
from shapespace.simulate.render import RenderedMovie


class ReferenceScore(NamedTuple):
    jaccard: np.ndarray  # of each reference cell with its best match
    is_false: np.ndarray  # for each object off the border: under half of it lies on reference cells


def compute_overlaps(labels, reference):
    """Return the reference's labels, and the Jaccard index of each with every label from 1."""
    column_count = max(labels.max(), 1) + 1
    pairs = (reference.astype(np.int64) * column_count + labels).ravel()
    intersection = np.bincount(pairs, minlength=(int(reference.max()) + 1) * column_count).reshape(
        -1, column_count
    )
    cells = np.flatnonzero(intersection[1:].sum(axis=1)) + 1
    union = intersection.sum(axis=0) + intersection.sum(axis=1)[:, None] - intersection
    return cells, intersection[cells, 1:] / union[cells, 1:]


def score_segmentation(pairs):
    """Score pairs of a label image and its reference."""
    jaccard, is_false = [], []
    for labels, reference in pairs:
        jaccard.extend(compute_overlaps(labels, reference)[1].max(axis=1))
        interior_labels = np.setdiff1d(
            labels, np.r_[0, labels[0], labels[-1], labels[:, 0], labels[:, -1]]
        )
        is_false.extend((reference[labels == label] > 0).mean() < 0.5 for label in interior_labels)
    return ReferenceScore(np.array(jaccard), np.array(is_false))


def count_clumps(pairs):
    """Count objects on reference cells, indexed by [covers several cells, is a suspected clump]."""
    counts = np.zeros((2, 2), int)
    for labels, reference in pairs:
        clump_labels = find_suspected_clumps(labels)
        for label, box, mask in iter_objects(labels):
            cells = np.bincount(reference[box][mask])[1:]
            if cells.sum() >= mask.sum() / 2:
                counts[int((cells >= 0.2 * cells.sum()).sum() > 1), int(label in clump_labels)] += 1
    return counts


def compute_length_errors(labels, reference):
    """Return the relative error in each reference cell's greatest extent."""

    def measure_length(mask):
        return pdist(np.argwhere(find_boundaries(mask, mode="inner"))).max(initial=0)

    cells, jaccard = compute_overlaps(labels, reference)
    return [
        measure_length(labels == best + 1) / measure_length(reference == cell) - 1
        for cell, best in zip(cells, jaccard.argmax(axis=1), strict=True)
    ]


def read_mef_images(data_directory):
    with zipfile.ZipFile(data_directory / "mef" / "masks.zip") as masks:
        for path in sorted(data_directory.glob("mef/images/*/*.tif")):
            mask = masks.read(f"{path.parent.name}/{path.stem}.tiff")
            yield tifffile.imread(path), tifffile.imread(io.BytesIO(mask))


def read_mdamb231_frames(data_directory, every=1):
    rois = roifile.roiread(data_directory / "mdamb231" / "RoiSet.zip")
    tracks = {name: track for track, name in enumerate(sorted({roi.name for roi in rois}), 1)}
    for position, path in list(enumerate(sorted(data_directory.glob("mdamb231/frames/*.tif")), 1))[
        ::every
    ]:
        image = tifffile.imread(path)
        reference = np.zeros(image.shape, np.int32)
        for roi in (roi for roi in rois if roi.position == position):
            # ImageJ counts from the corner of a pixel, not its centre.
            x, y = (roi.coordinates() - 0.5).T
            reference[polygon(y, x, image.shape)] = tracks[roi.name]
        yield image, reference


def simulate_frames(seed, every=1):
    simulation = simulate_experiment(replicates=1, movies=1, frames=40, seed=seed)
    for name in simulation.table["movie"].unique():
        movie = RenderedMovie(simulation, name, seed=seed)
        for frame in range(0, len(movie), every):
            yield movie.image(frame), movie.labels(frame)


def measure_completeness(image, labels, reference):
    """Return a row per reference cell: its coverage, its bright ring and its added background.

    The ring lies 3 to 5 px outside the best match, off other objects, and is bright above 30% of
    the cell's contrast. Background is below 10% of it. The contrast is the reference cell's median
    above the lower quartile of the pixels 15 to 40 px from it that belong to no object.
    """
    smoothed, rows = ndimage.gaussian_filter(image.astype(np.float32), 1), []
    for label, tight_box, _ in iter_objects(reference.astype(np.int32)):
        box = tuple(slice(max(axis.start - 120, 0), axis.stop + 120) for axis in tight_box)
        cell, nearby_labels = reference[box] == label, labels[box]
        match = nearby_labels == np.bincount(nearby_labels[cell], minlength=2)[1:].argmax() + 1
        distance = ndimage.distance_transform_edt(~(match | cell))
        is_free = nearby_labels == 0
        signal = smoothed[box] - np.quantile(
            smoothed[box][is_free & (abs(distance - 27.5) <= 12.5)], 0.25
        )
        relative = signal / np.median(signal[cell])
        ring = is_free & (abs(ndimage.distance_transform_edt(~match) - 4) <= 1)
        rows.append(
            (
                match[cell].mean(),
                (relative[ring] > 0.3).mean(),
                (relative[match] < 0.1).sum() / cell.sum(),
            )
        )
    return np.array(rows).reshape(-1, 3)


def correlate_shape_speeds(label_images, references):
    """Return Pearson's r of the shape speeds of reference cells and of their matches, and n.

    ``references`` are labelled by track. A step counts if the cell is off the border and has a
    match with a Jaccard index above 0.5 in both frames. Also returns r between the tracks' means.
    """
    nodes = []
    for labels, reference in zip(label_images, references, strict=True):
        cells, jaccard = compute_overlaps(labels, reference)
        actual, expected = (
            dict(zip(outlines.table["label"].astype(int), outlines.nodes, strict=True))
            for outlines in map(Outlines.from_labels, (labels, reference))
        )
        nodes.append(
            {
                cell: (actual[match], expected[cell])
                for cell, match, best in zip(
                    cells, jaccard.argmax(1) + 1, jaccard.max(1), strict=True
                )
                if best > 0.5 and match in actual and cell in expected
            }
        )
    steps = [(cell, a[cell], b[cell]) for a, b in pairwise(nodes) for cell in a.keys() & b.keys()]
    tracks, starts, ends = map(np.array, zip(*steps, strict=True))
    speeds = pd.DataFrame(
        [
            np.diag(pairwise_distances(*(Outlines.from_nodes(n[:, side]) for n in (starts, ends))))
            for side in (0, 1)
        ]
    ).T
    return speeds.corr()[0][1], len(speeds), speeds.groupby(tracks).mean().corr()[0][1]
