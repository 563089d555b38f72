"""Scores of a segmentation against reference labels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapespace.core.errors import InputError


@dataclass(frozen=True)
class SegmentationScore:
    """Agreement between predicted and reference cells, pooled over images.

    Attributes
    ----------
    jaccard : float
        Mean over reference cells of intersection over union with the predicted cell that covers
        more than half of it; 0 for a reference cell without one. NaN without reference cells.
    f1 : float
        ``2 * matches / (reference_count + predicted_count)``, where a match has a Jaccard index
        above 0.5. NaN without any cells.
    reference_count, predicted_count : int
        Numbers of cells.
    """

    jaccard: float
    f1: float
    reference_count: int
    predicted_count: int


def match_cells(
    reference: NDArray[Any], predicted: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float64]]:
    """Match each reference cell to the predicted cell that covers more than half of it.

    Parameters
    ----------
    reference, predicted : ndarray of int, shape (height, width)
        Label images in which cells are positive.

    Returns
    -------
    reference_ids, predicted_ids, jaccard : ndarray, shape (n_reference_cells,)
        The matched label and the Jaccard index are 0 where there is no match.

    Raises
    ------
    InputError
        If the shapes differ.
    """
    if reference.shape != predicted.shape:
        raise InputError(
            f"reference has shape {reference.shape} and predicted has shape {predicted.shape}; "
            "label images must have the same shape."
        )
    reference_ids, reference_areas = np.unique(reference[reference > 0], return_counts=True)
    predicted_ids, predicted_areas = np.unique(predicted[predicted > 0], return_counts=True)
    overlap = (reference > 0) & (predicted > 0)
    pair_indices = np.searchsorted(reference_ids, reference[overlap]) * len(predicted_ids)
    pair_indices += np.searchsorted(predicted_ids, predicted[overlap])
    pairs, intersections = np.unique(pair_indices, return_counts=True)
    rows, columns = np.divmod(pairs, max(len(predicted_ids), 1))
    covers = 2 * intersections > reference_areas[rows]
    rows, columns, intersections = rows[covers], columns[covers], intersections[covers]

    matched_ids = np.zeros(len(reference_ids), predicted.dtype)
    matched_ids[rows] = predicted_ids[columns]
    unions = reference_areas[rows] + predicted_areas[columns] - intersections
    jaccard = np.zeros(len(reference_ids))
    jaccard[rows] = intersections / unions
    return reference_ids, matched_ids, jaccard


def score_segmentation(
    references: Iterable[NDArray[Any]], predictions: Iterable[NDArray[Any]]
) -> SegmentationScore:
    """Score predicted label images against reference label images.

    Parameters
    ----------
    references, predictions : iterable of ndarray of int, shape (height, width)
        Corresponding label images in which cells are positive.

    Returns
    -------
    SegmentationScore
        The Jaccard index and F1, pooled over the cells of all images.

    Raises
    ------
    InputError
        If two corresponding images differ in shape.

    Examples
    --------
    >>> score_segmentation([np.array([[1, 1, 1, 1, 2]])], [np.array([[7, 7, 7, 0, 0]])]).jaccard
    0.375
    """
    indices: list[float] = []
    predicted_count = 0
    for reference, predicted in zip(references, predictions, strict=True):
        indices.extend(match_cells(reference, predicted)[2].tolist())
        predicted_count += len(np.unique(predicted[predicted > 0]))
    match_count = sum(index > 0.5 for index in indices)
    cell_count = len(indices) + predicted_count
    return SegmentationScore(
        jaccard=sum(indices) / len(indices) if indices else np.nan,
        f1=2 * match_count / cell_count if cell_count else np.nan,
        reference_count=len(indices),
        predicted_count=predicted_count,
    )
