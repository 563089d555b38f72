"""A Hill curve by least squares, with profile-likelihood intervals of the curve and its EC50."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from shapespace.stats.hypothesis_tests import ALPHA

_MIN_HILL_DOSES = 4
_HILL_COEFFICIENTS = np.geomspace(0.4, 6, 17)
_EC50_GRID_SIZE = 241
_EC50_MARGIN = 30.0  # the factor by which the grid extends beyond the doses


class DoseResponse(NamedTuple):
    """A fitted curve with its pointwise 95% interval. The EC50 is NaN if it is undetermined."""

    fit: np.ndarray
    low: np.ndarray
    high: np.ndarray
    ec50: tuple[float, float, float] = (np.nan, np.nan, np.nan)  # estimate, low, high


def fit_dose_response(
    doses: np.ndarray, responses: np.ndarray, blocks: np.ndarray, curve_doses: np.ndarray
) -> DoseResponse:
    """Fit ``offset[block] + amplitude / (1 + (ec50 / dose) ** hill)``, for ``curve_doses``.

    The model is linear but for ``ec50`` and ``hill``, so a grid over those finds the global
    minimum and the profile intervals. The EC50 is determined if its interval lies within the
    positive doses. With fewer than four doses, or a negative one, the curve is a straight line.
    """
    all_doses = np.append(doses, curve_doses)
    is_hill = len(np.unique(doses)) >= _MIN_HILL_DOSES and doses.min() >= 0
    basis = all_doses[None]
    if is_hill:
        lowest, highest = doses[doses > 0].min(), doses.max()
        ec50_grid = np.geomspace(lowest / _EC50_MARGIN, highest * _EC50_MARGIN, _EC50_GRID_SIZE)
        powers = (all_doses / highest) ** _HILL_COEFFICIENTS[:, None]
        half_powers = (ec50_grid[:, None] / highest) ** _HILL_COEFFICIENTS
        basis = (powers / (powers + half_powers[:, :, None])).reshape(-1, len(all_doses))
    basis = basis - basis[:, : len(doses)].mean(axis=1, keepdims=True)
    indicators = pd.get_dummies(blocks).to_numpy(float)

    def centre_in_blocks(values: np.ndarray) -> np.ndarray:
        return np.asarray(values - (values @ indicators / indicators.sum(axis=0)) @ indicators.T)

    predictors, centred = centre_in_blocks(basis[:, : len(doses)]), centre_in_blocks(responses)
    norms = np.maximum(np.square(predictors).sum(axis=1), 1e-300)
    amplitudes = predictors @ centred / norms
    residual_sums = np.square(centred - amplitudes[:, None] * predictors).sum(axis=1)
    curve_basis, best = basis[:, len(doses) :], residual_sums.argmin()
    curves = responses.mean() + amplitudes[:, None] * curve_basis
    degrees_of_freedom = len(doses) - indicators.shape[1] - (3 if is_hill else 1)
    if degrees_of_freedom < 1:
        return DoseResponse(curves[best], *np.full((2, len(curve_doses)), np.nan))
    quantile = special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2)
    slack = residual_sums[best] * (1 + quantile**2 / degrees_of_freedom) - residual_sums
    is_plausible = slack >= 0
    leverages = 1 / len(doses) + curve_basis[is_plausible] ** 2 / norms[is_plausible, None]
    margins = np.sqrt(slack[is_plausible, None] * leverages)
    plausible = curves[is_plausible]
    result = DoseResponse(
        curves[best], (plausible - margins).min(axis=0), (plausible + margins).max(axis=0)
    )
    if not is_hill:
        return result
    ec50_values = np.repeat(ec50_grid, len(_HILL_COEFFICIENTS))
    half_step = np.sqrt(ec50_grid[1] / ec50_grid[0])
    low, high = ec50_values[is_plausible][[0, -1]] * [1 / half_step, half_step]
    is_determined = lowest <= low and high <= highest
    return result._replace(ec50=(ec50_values[best], low, high)) if is_determined else result
