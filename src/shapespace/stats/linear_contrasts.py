"""Tests of a weighted sum of the means of independent samples, such as an interaction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapespace.stats.hypothesis_tests import MeanDifference, evaluate_t_statistic


class LinearContrast(NamedTuple):
    """The sum of ``coefficients`` times the means of the independent ``samples``."""

    samples: Sequence[np.ndarray]  # each of shape (n_values,) or (n_values, n_dimensions)
    coefficients: np.ndarray  # (n_samples,)

    @property
    def sizes(self) -> np.ndarray:
        """The number of values in each sample."""
        return np.array([len(sample) for sample in self.samples])

    def compute_estimate(self) -> np.ndarray:
        """Return the value of the contrast, shape () or (n_dimensions,)."""
        means = np.array([sample.mean(axis=0) for sample in self.samples])
        return np.asarray(self.coefficients @ means)

    def compute_null_residuals(self) -> np.ndarray:
        """Return rows whose sum of squares is that of the model in which the contrast is 0."""
        scale = np.sqrt(np.sum(self.coefficients**2 / self.sizes))
        deviations = [sample - sample.mean(axis=0) for sample in self.samples]
        return np.concatenate([*deviations, self.compute_estimate()[None] / scale])

    def compute_null_variance(self) -> float:
        """Return the variance of one value in the model in which the contrast is 0."""
        degrees_of_freedom = (self.sizes - 1).sum() + 1
        return float(np.square(self.compute_null_residuals()).sum() / degrees_of_freedom)


def compute_contrast_test(contrast: LinearContrast) -> MeanDifference:
    """Test whether ``contrast`` is 0, by a t-test with Satterthwaite's degrees of freedom.

    Vectors are projected on the first principal component of the null model's residuals, as in
    Läuter's test. With fewer than two values in a sample, or no variance, p is NaN.
    """
    sizes = contrast.sizes
    if not sizes.all():
        return MeanDifference(np.nan)
    if contrast.samples[0].ndim == 2:
        component = np.linalg.svd(contrast.compute_null_residuals(), full_matrices=False).Vh[0]
        contrast = contrast._replace(samples=[sample @ component for sample in contrast.samples])
    estimate = float(contrast.compute_estimate())
    if sizes.min() < 2:
        return MeanDifference(estimate)
    variances = np.array([sample.var(ddof=1) for sample in contrast.samples])
    variances *= contrast.coefficients**2 / sizes
    if np.sqrt(variances.sum()) <= 1e-12 * np.abs(np.concatenate(contrast.samples)).max():
        return MeanDifference(estimate)
    degrees_of_freedom = variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1))
    name = "paired t-test" if len(sizes) == 1 else "Welch's t-test"
    return evaluate_t_statistic(estimate, variances.sum(), degrees_of_freedom, name)
