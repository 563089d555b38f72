"""A test of whether the distribution of shapes differs between groups, without regions.

The shapes of each unit are reduced to one vector, their kernel mean embedding, which is sensitive
to location, dispersion and rare shapes. Läuter's test compares the vectors.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from shapespace.analysis.groups.contrasts import format_untestable_note
from shapespace.analysis.groups.design import ContrastUnits, ExperimentDesign
from shapespace.core.parallel import split_range
from shapespace.distance.alignment import sample_rows
from shapespace.stats.hypothesis_tests import adjust_p_values, compute_lauter_p_value

_LANDMARK_COUNT = 96
_KERNEL_WIDTH = 0.6  # as a fraction of the median distance between shapes
_CHUNK_SIZE = 8192
_MAX_SAMPLING_VARIANCE_RATIO = 1.5  # of the smaller group's units to the larger's, for Student's t
_COLUMNS = ["group", "control", "distance", "p", "paired", "unit", "n_group", "n_control", "note"]


def compare_distributions(
    design: ExperimentDesign, coordinates: np.ndarray, row_mask: np.ndarray | None = None
) -> pd.DataFrame:
    """Test each of ``design.contrasts``, on the table rows in ``row_mask`` (default: all).

    ``coordinates`` has shape (n_table_rows, n_coordinates). The column ``distance`` is the maximum
    mean discrepancy, from 0 (equal distributions) to √2 (distant point masses).
    """
    weights = design.compute_row_weights(row_mask)
    has_row = np.ones(len(coordinates)) if row_mask is None else np.where(row_mask, 1.0, np.nan)
    cell_counts = design.compute_unit_moments(has_row).cell_counts
    is_comparable = design.find_comparable_units(cell_counts)
    rows = []
    if design.contrasts:
        points = coordinates[design.rows]
        embeddings = compute_mean_embeddings(points, design.unit_of_row, weights)
    for group_index, control_index in design.contrasts:
        units = design.select_contrast_units(group_index, is_comparable, control_index)
        treatment, control = embeddings[units.treatment], embeddings[units.control]
        note = format_untestable_note(design, (group_index, control_index), units)
        distance = p_value = np.nan
        if len(treatment) and len(control):
            distance = float(np.linalg.norm(treatment.mean(axis=0) - control.mean(axis=0)))
        if not note:
            equal_variance = _can_pool_variances(units, cell_counts)
            p_value = compute_lauter_p_value(
                treatment, control, paired=units.paired, equal_variance=equal_variance
            )
        names, sizes = (
            (design.groups[group_index], design.groups[control_index]),
            (len(treatment), len(control)),
        )
        rows.append([*names, distance, p_value, units.paired, design.unit, *sizes, note])
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table.insert(4, "p_adjusted", adjust_p_values(table["p"].to_numpy(float)))
    return table


def _can_pool_variances(units: ContrastUnits, cell_counts: np.ndarray) -> bool:
    """Return False if the group with fewer units also has fewer cells in each.

    Its units then vary more, and a pooled variance would give too many false positives.
    """
    smaller, larger = sorted([units.treatment, units.control], key=len)
    variance_ratio = np.mean(1 / cell_counts[smaller]) / np.mean(1 / cell_counts[larger])
    return len(smaller) == len(larger) or bool(variance_ratio <= _MAX_SAMPLING_VARIANCE_RATIO)


def compute_mean_embeddings(
    points: np.ndarray, unit_of_point: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each unit's weighted mean of the Nyström features of a Gaussian kernel."""
    points = points - points.mean(axis=0)
    landmarks = points[sample_rows(np.arange(len(points)), _LANDMARK_COUNT)]
    squared_distances = np.square(landmarks[:, None] - landmarks).sum(axis=2)
    scale = 1.0
    if squared_distances.any():
        scale = _KERNEL_WIDTH * np.sqrt(2 * np.median(squared_distances[squared_distances > 0]))
    points, landmarks = (points / scale).astype(np.float32), (landmarks / scale).astype(np.float32)
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-squared_distances / scale**2))
    is_retained = eigenvalues > 1e-4 * eigenvalues[-1]
    landmark_norms = np.square(landmarks).sum(axis=1)
    kernel_sums = np.zeros((unit_of_point.max() + 1, len(landmarks)))
    for chunk in split_range(len(points), _CHUNK_SIZE):
        exponents = points[chunk] @ (2 * landmarks.T)
        exponents -= np.square(points[chunk]).sum(axis=1)[:, None] + landmark_norms
        units, unit_indices = np.unique(unit_of_point[chunk], return_inverse=True)
        averaging = sparse.csr_array((weights[chunk], (unit_indices, np.arange(len(unit_indices)))))
        kernel_sums[units] += averaging @ np.exp(exponents, out=exponents)
    whitening = eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])
    embeddings: np.ndarray = kernel_sums @ whitening
    return embeddings
