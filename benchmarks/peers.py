"""Other ways to compare shapes, each as a function from outlines to a matrix of distances.

pyefd, vampire-analysis and fdasrsf come with the ``bench`` extra.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import zscore

import shapespace as ss
from shapespace.geometry.nodes import mirror_nodes

_SHAPE_FEATURES = ["radius_ratio", "axis_ratio", "solidity", "circularity", "symmetry"]


def compare_region_features(outlines, *, keep_size=False):
    table = ss.measure_features(outlines)
    size = [np.log(table["area"])] if keep_size else []
    points = zscore(np.column_stack([table[_SHAPE_FEATURES], *size]))
    return cdist(points, points)


def compare_elliptic_fourier(outlines):
    from pyefd import elliptic_fourier_descriptors

    def compute_descriptors(contours):
        return [elliptic_fourier_descriptors(c.T, 20, normalize=True).ravel() for c in contours]

    # Descriptors are fixed only up to a half turn, which changes the sign of the even harmonics.
    half_turn = np.repeat((-1) ** np.arange(20), 4)
    return _compare_with_reflection(outlines, compute_descriptors, half_turn)


def compare_vampire(outlines):
    """The steps of VAMPIRE's ``build_model`` up to its clustering, with its default settings."""
    from vampire import analysis, processing

    def compute_descriptors(contours):
        registered, mean = processing.register_contours(processing.sample_contours(contours, 50))
        aligned, _ = processing.align_contours(registered, mean)
        return analysis.pca_contours(aligned)[1][:, :20].real

    return _compare_with_reflection(outlines, compute_descriptors)


def compute_fdasrsf_distance(u, v):
    """The elastic distance of two closed curves, given as nodes, at 100 points."""
    from fdasrsf.curve_functions import elastic_distance_curve

    indices = np.linspace(0, len(u), 100).round().astype(int)
    curves = (np.ascontiguousarray(_convert_to_contour(nodes)[:, indices]) for nodes in (u, v))
    return elastic_distance_curve(*curves, closed=1)[0]


def _compare_with_reflection(outlines, compute_descriptors, *sign_changes):
    """Give a method the benefit of reflection, as shapespace's metrics have it."""
    all_nodes = np.concatenate([outlines.nodes, mirror_nodes(outlines.nodes)])
    original, mirrored = np.split(
        np.array(compute_descriptors([_convert_to_contour(nodes) for nodes in all_nodes])), 2
    )
    return np.min(
        [
            cdist(original, descriptors * c)
            for descriptors in (original, mirrored)
            for c in (1, *sign_changes)
        ],
        axis=0,
    )


def _convert_to_contour(nodes):
    closed = np.append(nodes, nodes[0]).astype(complex)
    return np.stack([closed.real, closed.imag])
