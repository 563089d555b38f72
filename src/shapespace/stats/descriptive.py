"""Ratios and grouped means that are NaN where they are undefined."""

import numpy as np


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return ``numerator / denominator``, with NaN where ``denominator`` is not positive."""
    quotient: np.ndarray = numerator / np.where(denominator > 0, denominator, np.nan)
    return quotient


def compute_label_means(labels: np.ndarray, values: np.ndarray, label_count: int) -> np.ndarray:
    """Return the mean of the finite ``values`` per label, shape (label_count,); NaN if none.

    ``labels`` holds one integer in ``range(label_count)`` per value.
    """
    is_finite = np.isfinite(values)
    return divide_or_nan(
        np.bincount(labels[is_finite], values[is_finite], label_count),
        np.bincount(labels[is_finite], minlength=label_count),
    )
