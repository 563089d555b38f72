"""Rigid alignment of outlines, and mean shapes of aligned outlines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.core.parallel import map_tasks
from shapespace.distance.bam import BamMetric, compute_correlation
from shapespace.geometry.nodes import N_NODES, NodePolygons, mirror_nodes, resample_polygons
from shapespace.outlines.outlines import Outlines

MAX_AVERAGED_SHAPES = 1000  # the sampling error is about 2% of the distance between two cells
_MAX_MEDOID_CANDIDATES = 128
_NODE_STRIDE = 4  # every fourth node is sufficient to estimate the alignment
_MAX_ITERATIONS = 20
_CONVERGENCE_TOLERANCE = 1e-3  # change of the mean per iteration, relative to its norm


@dataclass(frozen=True)
class Alignment:
    """The optimal rigid alignment of each outline to its target.

    ``nodes[i, j] = exp(1j * angle[i]) * u[(j + shift[i]) % 512]``, where u is outline i, or its
    mirror image if ``mirrored[i]``.

    Attributes
    ----------
    nodes : ndarray of complex, shape (n_shapes, 512)
        The aligned nodes.
    shift : ndarray of int, shape (n_shapes,)
        Index of the start node.
    angle : ndarray, shape (n_shapes,)
        Rotation in radians, from the x axis towards the y axis.
    mirrored : ndarray of bool, shape (n_shapes,)
        Whether the mirror image was used.
    distance : ndarray, shape (n_shapes,)
        The BAM distance: the root-mean-square residual after alignment.
    """

    nodes: np.ndarray
    shift: np.ndarray
    angle: np.ndarray
    mirrored: np.ndarray
    distance: np.ndarray


def align_shapes(outlines: Outlines, target: Outlines, *, reflection: bool = False) -> Alignment:
    """Find the start point and rotation that best align each outline to its target.

    Parameters
    ----------
    outlines : Outlines
        The shapes to align.
    target : Outlines
        One target for all outlines, or one per outline.
    reflection : bool
        Whether an outline may be mirrored.

    Returns
    -------
    Alignment
        The aligned ``nodes``, shape (n_shapes, 512), and per outline the ``shift`` in nodes, the
        ``angle`` in radians, whether it was ``mirrored``, and the remaining BAM ``distance``.

    Raises
    ------
    InputError
        If ``len(target)`` is neither 1 nor ``len(outlines)``.
    """
    if len(target) not in (1, len(outlines)):
        raise InputError(
            f"{len(outlines)} outlines cannot be aligned to {len(target)} targets. "
            "Pass one target, or one per outline."
        )
    return _align_nodes(outlines.nodes.astype(complex), target.nodes.astype(complex), reflection)


def _align_nodes(nodes: np.ndarray, target: np.ndarray, reflection: bool) -> Alignment:
    """Return `align_shapes` for node arrays, computed in their floating-point precision."""
    reflections = np.stack([nodes, mirror_nodes(nodes)] if reflection else [nodes], axis=1)
    shape_count, reflection_count, node_count = reflections.shape
    correlations = compute_correlation(reflections, target[..., None, :])
    correlations = correlations.reshape(shape_count, reflection_count * node_count)
    rows, peak_indices = np.arange(shape_count), np.abs(correlations).argmax(axis=1)
    reflection_index, shift = np.divmod(peak_indices, node_count)
    angle = -np.angle(correlations[rows, peak_indices])
    node_indices = (shift[:, None] + np.arange(node_count)) % node_count
    aligned = reflections[rows[:, None], reflection_index[:, None], node_indices]
    aligned *= np.exp(1j * angle)[:, None]
    distance = np.sqrt(np.mean(np.abs(aligned - target) ** 2, axis=1))
    return Alignment(aligned, shift, angle, reflection_index == 1, distance)


def mean_shape(outlines: Outlines, *, reflection: bool = False) -> Outlines:
    """Compute the mean shape of the outlines.

    Outlines are aligned to their medoid, then repeatedly to their mean until it converges. Of more
    than 1,000 outlines, a random sample with a fixed seed is averaged.

    Parameters
    ----------
    outlines : Outlines
        The shapes to average.
    reflection : bool
        Whether an outline may be mirrored during alignment.

    Returns
    -------
    Outlines
        One shape of unit perimeter.

    Raises
    ------
    InputError
        If ``outlines`` is empty.
    """
    if not len(outlines):
        raise InputError("There are no shapes to average. Select at least one.")
    labels = np.zeros(len(outlines), np.intp)
    return Outlines.from_nodes(mean_nodes(outlines.nodes, labels, reflection=reflection))


def mean_nodes(
    nodes: np.ndarray, labels: ArrayLike, *, reflection: bool = False, n_labels: int = 0
) -> np.ndarray:
    """Compute the `mean_shape` of each group of shapes.

    Parameters
    ----------
    nodes : ndarray of complex, shape (n_shapes, 512)
        The shapes, such as ``Outlines.nodes``.
    labels : array_like of int, shape (n_shapes,)
        The group index of each shape, from 0. Shapes with a negative label are ignored.
    reflection : bool
        Whether an outline may be mirrored during alignment.
    n_labels : int
        Minimum number of groups in the result.

    Returns
    -------
    ndarray of complex64, shape (max(n_labels, labels.max() + 1), 512)
        The unit-perimeter nodes of each group's mean; NaN for an empty group.

    Raises
    ------
    InputError
        If ``labels`` is not an integer array with one element per shape.
    """
    labels = np.asarray(labels)
    if labels.shape != (len(nodes),) or labels.dtype.kind not in "iu":
        raise InputError(
            f"labels must be integers of shape ({len(nodes)},), one per shape, not {labels.dtype} "
            f"of shape {labels.shape}."
        )
    rows = np.flatnonzero(labels >= 0)
    counts = np.bincount(labels[rows], minlength=n_labels)
    group_rows = np.split(rows[np.argsort(labels[rows], kind="stable")], counts.cumsum()[:-1])

    def average_group(label: int) -> np.ndarray:
        sample = nodes[sample_rows(group_rows[label], MAX_AVERAGED_SHAPES)]
        return np.asarray(align_to_mean(sample, reflection).mean(axis=0, dtype=complex))

    means = np.full((len(counts), N_NODES), np.nan, np.complex64)
    if nonempty_labels := np.flatnonzero(counts).tolist():
        averages = np.array(list(map_tasks(average_group, nonempty_labels)))
        means[nonempty_labels] = resample_polygons(NodePolygons(averages))
    return means


def align_to_mean(nodes: np.ndarray, reflection: bool) -> np.ndarray:
    """Return ``nodes``, shape (n_shapes, N_NODES), aligned to their iteratively estimated mean."""
    mean, subsampled = _find_medoid(nodes, reflection)[::_NODE_STRIDE], nodes[:, ::_NODE_STRIDE]
    for _ in range(_MAX_ITERATIONS):
        previous_mean, mean = mean, _align_nodes(subsampled, mean, reflection).nodes.mean(axis=0)
        if np.linalg.norm(mean - previous_mean) <= _CONVERGENCE_TOLERANCE * np.linalg.norm(mean):
            break
    return _align_nodes(nodes, np.repeat(mean, _NODE_STRIDE), reflection).nodes


def sample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return ``rows``, or a sorted fixed-seed sample of ``max_count`` of them if there are more."""
    if len(rows) <= max_count:
        return rows
    # A constant stride could alias with the length of the tracks.
    return np.sort(np.random.default_rng(0).choice(rows, max_count, replace=False))


def _find_medoid(nodes: np.ndarray, reflection: bool) -> np.ndarray:
    """Return the shape with the smallest total BAM distance within a sample of ``nodes``."""
    candidates = nodes[sample_rows(np.arange(len(nodes)), _MAX_MEDOID_CANDIDATES)]
    metric = BamMetric(reflection)
    block = metric.prepare_block(candidates)
    return np.asarray(candidates[metric.compute_tile(block, block).sum(axis=1).argmin()])
