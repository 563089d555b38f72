"""The inverse transform: a shape for any point of the map.

The mean of the shapes near a point is smoother than they are, so its coordinates differ from the
point. It is corrected by the smallest combination of those shapes' principal components,
among the combinations that give a simple curve.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy import fft

from shapespace.core.errors import InputError
from shapespace.core.parallel import map_tasks
from shapespace.distance.alignment import align_to_mean
from shapespace.embedding.extension import NystromExtension
from shapespace.embedding.reference import ReferenceShapes
from shapespace.geometry.nodes import N_NODES, resample_polygons
from shapespace.geometry.polygons import Polygons, measure_polygons

_MIN_NEIGHBOURS = 8
_MAX_NEIGHBOURS = 100
_COMPONENT_COUNT = 10
_LOW_PASS_HARMONICS = 8
_MAX_ITERATIONS = 8
_MAX_STARTS = 3
_MIN_REPAIRED_AREA_FRACTION = 0.9  # that remains of a curve after its loops are removed
# In SDs of the neighbours' principal components:
_FINITE_DIFFERENCE_STEP = 0.2
_MAX_STEP_NORM = 2.0
_MAX_SCORE_NORM = 4.0  # larger deformations are implausible, so distant points are not reached
# In SDs of each coordinate:
_TOLERANCE = 0.02
_RESTART_THRESHOLD = 0.1
_DAMPING = 0.01


class _Candidate(NamedTuple):
    nodes: np.ndarray
    max_residual: float  # in SDs of the coordinates


def reconstruct_shapes(
    points: ArrayLike,
    reference: ReferenceShapes,
    extension: NystromExtension,
    *,
    reflection: bool,
    keep_size: bool,
) -> np.ndarray:
    """Return complex64 nodes, shape (n_points, 512), that ``extension`` maps to ``points``.

    Coordinates that are NaN, or omitted from the end of a row, are unconstrained.
    """
    targets = _validate_points(points, reference.coordinates.shape[1])
    blocks = reference.blocks  # evaluated before the tasks start, so that it uses all threads
    neighbour_count = int(
        np.clip(len(blocks) // 10, min(len(blocks), _MIN_NEIGHBOURS), _MAX_NEIGHBOURS)
    )

    def reconstruct_shape(target: np.ndarray) -> np.ndarray:
        axes = np.flatnonzero(~np.isnan(target))

        def compute_residuals(coordinates: np.ndarray) -> np.ndarray:
            differences = coordinates[:, axes] - target[axes]
            residuals: np.ndarray = differences / reference.coordinate_std[axes]
            return residuals

        def compute_shape_residuals(nodes: np.ndarray) -> np.ndarray:
            return compute_residuals(extension.transform_with_blocks(blocks, nodes, None))

        squared_distances = np.square(compute_residuals(reference.coordinates)).sum(axis=1)
        partition = np.argpartition(squared_distances, neighbour_count - 1)
        neighbours = np.sort(partition[:neighbour_count])
        aligned = align_to_mean(reference.nodes[neighbours], reflection)
        mean, components = _compute_principal_components(aligned)
        candidates = []
        # Some points are reached only by rough outlines. The nearest shapes are better starts.
        for start in mean, *aligned[np.argsort(squared_distances[neighbours])]:
            if candidate := _refine_shape(start, components, compute_shape_residuals, keep_size):
                candidates.append(candidate)
                if candidate.max_residual <= _RESTART_THRESHOLD or len(candidates) == _MAX_STARTS:
                    break
        if not candidates:
            raise InputError(
                f"No simple curve is near the point {target[axes].tolist()}: the {neighbour_count} "
                "nearest shapes of the map all cross themselves. Pass another point."
            )
        return min(candidates, key=lambda candidate: candidate.max_residual).nodes

    shapes = list(map_tasks(reconstruct_shape, list(targets)))
    return np.array(shapes, np.complex64).reshape(-1, N_NODES)


def _refine_shape(
    start: np.ndarray,
    components: np.ndarray,
    compute_residuals: Callable[[np.ndarray], np.ndarray],
    keep_size: bool,
) -> _Candidate | None:
    """Minimize the residuals of ``start + scores @ components`` by damped Gauss–Newton steps.

    Only simple curves are accepted. Returns None if ``start`` cannot be made simple.
    """

    def evaluate_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curves = Polygons.from_list(map(_remove_loops, start + scores @ components))
        nodes = resample_polygons(curves)
        if keep_size:
            nodes *= measure_polygons(curves).perimeter[:, None]
        return nodes, compute_residuals(nodes)

    # Row 0 is the start itself, and row k + 1 perturbs component k.
    perturbations = _FINITE_DIFFERENCE_STEP * np.eye(len(components) + 1, len(components), -1)
    nodes, residuals = evaluate_scores(perturbations)
    best_nodes, residual = nodes[0], residuals[0]
    if not _is_simple(best_nodes):
        return None
    jacobian = (residuals[1:] - residual).T / _FINITE_DIFFERENCE_STEP
    scores, trust_radius = np.zeros(len(components)), _MAX_STEP_NORM
    for _ in range(_MAX_ITERATIONS):
        if np.abs(residual).max() <= _TOLERANCE:
            break
        damped_gram = jacobian @ jacobian.T + _DAMPING**2 * np.eye(len(residual))
        step = _clip_norm(-jacobian.T @ np.linalg.solve(damped_gram, residual), trust_radius)
        step = _clip_norm(scores + step, _MAX_SCORE_NORM) - scores
        (trial_nodes,), (trial_residual,) = evaluate_scores((scores + step)[None])
        # Broyden's update avoids recomputing the Jacobian.
        prediction_error = trial_residual - residual - jacobian @ step
        jacobian += np.outer(prediction_error, step) / (step @ step + 1e-12)
        if trial_residual @ trial_residual < residual @ residual and _is_simple(trial_nodes):
            best_nodes, residual, scores = trial_nodes, trial_residual, scores + step
        else:
            trust_radius = float(np.linalg.norm(step)) / 2
    return _Candidate(best_nodes, float(np.abs(residual).max()))


def _is_simple(nodes: np.ndarray) -> bool:
    return bool(shapely.is_simple(shapely.linearrings(nodes.real, nodes.imag)))


def _remove_loops(nodes: np.ndarray) -> np.ndarray:
    """Return the x, y vertices of ``nodes``, without self-intersection loops if they are small."""
    vertices = np.column_stack([nodes.real, nodes.imag])
    if _is_simple(nodes):
        return vertices
    # Where the two sides of a thin tail cross, a slight dilation keeps the tail attached.
    polygon = shapely.make_valid(shapely.polygons(vertices), method="structure")
    dilated = shapely.buffer(polygon, polygon.length / N_NODES, quad_segs=2)
    largest = max(shapely.get_parts(dilated), key=shapely.area, default=None)
    if largest is None or largest.area < _MIN_REPAIRED_AREA_FRACTION * dilated.area:
        return vertices
    return np.asarray(shapely.get_coordinates(largest.exterior)[:-1])


def _compute_principal_components(aligned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of ``aligned`` and its low-passed principal components, scaled to one SD."""
    mean = aligned.mean(axis=0, dtype=complex)
    # High harmonics are specific to single cells, and cause self-intersections when amplified.
    low_pass = np.exp(-0.5 * (fft.fftfreq(N_NODES, 1 / N_NODES) / _LOW_PASS_HARMONICS) ** 2)
    deviations = fft.ifft(fft.fft(aligned - mean) * low_pass) / np.sqrt(len(aligned))
    real_deviations = deviations.view(float)
    eigenvectors = np.linalg.eigh(real_deviations @ real_deviations.T)[1]
    return mean, eigenvectors[:, -_COMPONENT_COUNT:].T @ deviations


def _clip_norm(vector: np.ndarray, max_norm: float) -> np.ndarray:
    clipped: np.ndarray = vector * min(1.0, max_norm / (float(np.linalg.norm(vector)) or 1.0))
    return clipped


def _validate_points(points: ArrayLike, n_components: int) -> np.ndarray:
    """Return ``points`` padded with NaN to shape (n_points, n_components)."""
    array = np.atleast_2d(np.asarray(points, float))
    if array.ndim != 2 or not 1 <= array.shape[1] <= n_components:
        raise InputError(
            f"points has shape {array.shape}. Pass a row per point, with 1 to {n_components} "
            "coordinates."
        )
    invalid_rows = np.flatnonzero(np.isinf(array).any(axis=1) | np.isnan(array).all(axis=1))
    if len(invalid_rows):
        row = invalid_rows[0]
        raise InputError(f"points[{row}] is {array[row].tolist()}. Pass finite coordinates.")
    return np.pad(array, [(0, 0), (0, n_components - array.shape[1])], constant_values=np.nan)
