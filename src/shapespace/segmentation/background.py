"""Estimation and removal of uneven illumination, noise and defective pixels."""

from typing import NamedTuple

import cv2
import numpy as np

from shapespace.segmentation.masks import select_components

_MAD_TO_SD = 1.4826
_NEIGHBOUR_FOOTPRINT = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
_SQUARE_FOOTPRINT = np.ones((3, 3), np.uint8)

# Background fit
_GRID_SIZE = 128  # blocks along the image's longer side, on which the background is fitted
_BACKGROUND_QUANTILE = 0.1  # so cells can cover nine tenths of the image
_SURFACE_QUANTILE = 0.02  # lower, so that the quadratic surface does not bend into a large cell
_SMOOTHING_SCALE = 0.05  # fraction of the longer side over which the background is smooth
_MAX_POLYNOMIAL_DEGREE = 6
_MIN_EDGE_CURVATURE = 0.002  # fraction of the contrast per block, however low the noise is
_CROWDED_NOISE_RATIO = 3.0  # of smoothed to pixel noise, above which a finer grid is tried
_NOISE_SAMPLE_SIZE = 20_000

# Lower bounds of the noise
_MAX_DEFECTIVE_FRACTION = 0.005  # of the pixels; more isolated pixels than this are shot noise
_BLUR_NOISE_GAIN = 0.28  # factor by which a Gaussian blur of 1 px scales the SD of white noise
_QUANTIZATION_SD = 12**-0.5  # in grey levels
_MIN_REGULAR_LEVELS = 6  # evenly spaced grey levels; fewer indicate a synthetic image
_MIN_CLIPPED_FRACTION = 0.05  # of pixels at 0, which indicates that the background was clipped
_SPECKLE_WINDOW = (15, 15)
_MIN_SPECKLE_RATE = 0.13  # transitions to or from 0 per pixel; a cell's edge has half as many
_MIN_SPECKLE_FRACTION = 0.002  # of the image


class CorrectedImage(NamedTuple):
    """An image separated from its background. All fields are in the image's intensity units."""

    background: np.ndarray
    signal: np.ndarray  # float32: the image minus ``background``
    smoothed: np.ndarray  # ``signal`` after a Gaussian blur of 1 px
    pixel_noise: float  # SD of ``signal`` on the background
    smoothed_noise: float  # SD of ``smoothed`` on the background


class _NoiseBound(NamedTuple):
    """Lower bounds of the `CorrectedImage` fields with the same names."""

    pixel_noise: float
    smoothed_noise: float


def correct_background(image: np.ndarray) -> CorrectedImage:
    """Remove hot pixels, dead pixels and the background from a float32 ``image`` in [0, 1]."""
    # Unlike a median filter, clipping to the neighbours' range preserves lines of 1 px.
    despeckled = np.clip(
        image, cv2.erode(image, _NEIGHBOUR_FOOTPRINT), cv2.dilate(image, _NEIGHBOUR_FOOTPRINT)
    )
    block_size = max(round(max(image.shape) / _GRID_SIZE), 2)
    noise_bound = _estimate_noise_bound(image, despeckled)
    coarse = _subtract_background(despeckled, block_size, noise_bound)
    high_pass = coarse.signal[::7, ::7] - coarse.smoothed[::7, ::7]
    pixel_noise = max(_MAD_TO_SD * np.median(np.abs(high_pass)), noise_bound.pixel_noise)
    if block_size > 2 and coarse.smoothed_noise > _CROWDED_NOISE_RATIO * pixel_noise:
        # The estimated background contains cells: the spaces between them are under a block wide.
        fine = _subtract_background(despeckled, max(block_size // 4, 2), noise_bound)
        return min(coarse, fine, key=lambda corrected: corrected.smoothed_noise)
    return coarse


def _subtract_background(
    image: np.ndarray, block_size: int, noise_bound: _NoiseBound
) -> CorrectedImage:
    """Fit the background on blocks of ``block_size`` pixels, subtract it, and measure the noise."""
    height, width = image.shape
    grid_width, grid_height = max(width // block_size, 1), max(height // block_size, 1)
    blocks = cv2.resize(image, (grid_width, grid_height), interpolation=cv2.INTER_AREA)
    block_levels, is_background_block = _fit_background(blocks, noise_bound.smoothed_noise)
    background = cv2.resize(block_levels, (width, height), interpolation=cv2.INTER_LINEAR)
    signal = image - background
    smoothed = cv2.GaussianBlur(signal, (7, 7), 1)

    stride = max(int(np.sqrt(image.size / _NOISE_SAMPLE_SIZE)), 1)
    y, x = np.ogrid[:height:stride, :width:stride]
    is_background = is_background_block[y * grid_height // height, x * grid_width // width]
    is_background |= not is_background.any()
    # In a noiseless image, the contrast sets the detection limit.
    min_noise = 1e-3 * _compute_contrast(smoothed[y, x]) + 1e-6
    pixel_noise, smoothed_noise = (
        max(_compute_trimmed_rms(values[y, x][is_background]), min_noise, bound)
        for values, bound in zip((signal, smoothed), noise_bound, strict=True)
    )
    return CorrectedImage(background, signal, smoothed, pixel_noise, smoothed_noise)


def _compute_contrast(values: np.ndarray) -> float:
    """Return the range of ``values``, ignoring small bright artefacts such as a scale bar."""
    minimum, median, upper_quartile = np.quantile(values, [0, 0.5, 0.75])
    bright_values = values[values > median + 10 * (upper_quartile - median)]
    limit = 3 * np.quantile(bright_values, 0.75) if len(bright_values) else np.inf
    return float(min(values.max(), limit) - minimum)


def _compute_trimmed_rms(values: np.ndarray) -> float:
    """Return the RMS without outliers. Unlike the MAD, it is non-zero when most values are 0."""
    magnitudes = np.abs(values)
    inliers = magnitudes[magnitudes <= 3 * np.quantile(magnitudes, 0.95)]
    return float(np.sqrt(np.square(inliers).mean()))


def _fit_background(blocks: np.ndarray, min_noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the background level of each block, and a mask of the blocks that contain no cell."""
    surface = _fit_lower_surface(blocks)
    detrended = blocks - surface
    is_background = _find_background_blocks(detrended, min_noise)
    high_pass = np.abs(detrended - cv2.blur(detrended, (3, 3)))
    min_std = max(_MAD_TO_SD * np.median(high_pass[is_background]), min_noise / 2)
    sigma = _SMOOTHING_SCALE * max(blocks.shape)
    levels = np.full_like(detrended, np.median(detrended[is_background]))
    for _ in range(5):
        # The polynomial extrapolates under large cells and into corners. The blur adds detail.
        levels += _fit_polynomial(detrended - levels, is_background)
        weights = is_background.astype(np.float32)
        weighted_residuals = _blur_image(weights * (detrended - levels), sigma)
        levels += weighted_residuals / (_blur_image(weights, sigma) + 0.02)
        residuals = detrended - levels
        std = max(_MAD_TO_SD * np.median(np.abs(residuals[is_background])), min_std)
        is_dark = residuals <= max(4 * std, residuals.min())
        is_dark_interior = cv2.erode(is_dark.view(np.uint8), _SQUARE_FOOTPRINT) > 0
        has_enough_interior = is_dark_interior.mean() > _BACKGROUND_QUANTILE / 2
        is_background = is_dark_interior if has_enough_interior else is_dark
    return surface + levels, is_background


def _find_background_blocks(detrended: np.ndarray, min_noise: float) -> np.ndarray:
    """Return a mask of the darkest blocks, and of those connected to them without an edge."""
    is_darkest = detrended <= np.quantile(detrended, _BACKGROUND_QUANTILE)
    is_flat = np.ones_like(is_darkest)
    min_curvature = _MIN_EDGE_CURVATURE * _compute_contrast(detrended)
    # Edges are detected by curvature, since uneven illumination has a gradient too. The second,
    # blurred scale detects the edges of faint cells.
    for values, window in ((detrended, 3), (cv2.blur(detrended, (3, 3)), 7)):
        high_pass = np.abs(values - cv2.blur(values, (window, window)))
        curvature = cv2.dilate(high_pass, _SQUARE_FOOTPRINT)
        # Between crowded cells most dark blocks are at an edge, so use a low quantile of them.
        baseline = np.quantile(curvature[is_darkest], 0.1)
        is_flat &= curvature <= max(2.5 * baseline, min_curvature * window, 2 * min_noise)
    is_background: np.ndarray = is_darkest | select_components(is_flat, is_darkest, connectivity=4)
    return is_background


def _fit_polynomial(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fit a tensor-product polynomial to ``values[mask]``, weakly regularized to 0 elsewhere."""
    y_basis, x_basis = (
        np.polynomial.legendre.legvander(
            np.linspace(-1, 1, size), min(_MAX_POLYNOMIAL_DEGREE, size // 6)
        )
        for size in values.shape
    )
    weights = np.where(mask, 1, 0.01)
    # einsum avoids BLAS, whose threads would keep spinning after such a small product.
    row_grams = np.einsum("yx,xbd->ybd", weights, x_basis[:, :, None] * x_basis[:, None])
    gram = np.einsum("yac,ybd->abcd", y_basis[:, :, None] * y_basis[:, None], row_grams)
    moments = y_basis.T @ (values * mask) @ x_basis
    coefficients = np.linalg.solve(gram.reshape(moments.size, -1), moments.ravel())
    fitted: np.ndarray = y_basis @ coefficients.reshape(moments.shape) @ x_basis.T
    return fitted.astype(np.float32)


def _blur_image(values: np.ndarray, sigma: float) -> np.ndarray:
    """Approximate a Gaussian blur of ``sigma`` pixels by two box filters."""
    window = (2 * int(1.2 * sigma) + 1,) * 2
    return cv2.blur(cv2.blur(values, window), window)


def _fit_lower_surface(blocks: np.ndarray) -> np.ndarray:
    """Fit a quadratic under ``blocks`` by quantile regression (reweighted least squares)."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in blocks.shape), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)
    stride = 1 + min(blocks.shape) // 40
    design, values = terms[::stride, ::stride].reshape(-1, 6), blocks[::stride, ::stride].ravel()
    residuals = values - np.quantile(values, _BACKGROUND_QUANTILE)
    min_residual = 1e-4 * _compute_contrast(values) or 1.0
    for _ in range(15):
        loss_slopes = np.where(residuals > 0, _SURFACE_QUANTILE, 1 - _SURFACE_QUANTILE)
        weighted_design = design.T * (loss_slopes / np.maximum(np.abs(residuals), min_residual))
        coefficients = np.linalg.lstsq(weighted_design @ design, weighted_design @ values)[0]
        residuals = values - design @ coefficients
    surface: np.ndarray = terms @ coefficients
    return surface.astype(np.float32)


def _estimate_noise_bound(image: np.ndarray, despeckled: np.ndarray) -> _NoiseBound:
    """Return lower bounds for noise that the background of ``despeckled`` does not show."""
    shot_noise = _estimate_sparse_shot_noise(np.abs(image[::3, ::3] - despeckled[::3, ::3]))
    # Quantization steps extend over many pixels, so blurring does not reduce their SD.
    quantization_noise = _QUANTIZATION_SD * _estimate_grey_level_step(image)
    clipped = _estimate_clipped_noise(image)
    return _NoiseBound(
        max(shot_noise, quantization_noise, clipped.pixel_noise),
        max(_BLUR_NOISE_GAIN * shot_noise, quantization_noise, clipped.smoothed_noise),
    )


def _estimate_sparse_shot_noise(corrections: np.ndarray) -> float:
    """Return the noise SD of a nearly black image, whose photons are removed as hot pixels.

    ``corrections`` holds the absolute change that despeckling made to each pixel.
    """
    nonzero = corrections[corrections > 0]
    fraction = nonzero.size / corrections.size
    return float(nonzero.min() * np.sqrt(fraction)) if fraction > _MAX_DEFECTIVE_FRACTION else 0.0


def _estimate_grey_level_step(image: np.ndarray) -> float:
    """Return the spacing of the lowest grey levels, or 0 if they are not evenly spaced."""
    steps = np.diff(np.unique(image[::5, ::5])[:_MIN_REGULAR_LEVELS])
    is_regular = len(steps) == _MIN_REGULAR_LEVELS - 1 and steps.max() < 1.01 * steps.min()
    return float(steps.min()) if is_regular else 0.0


def _estimate_clipped_noise(image: np.ndarray) -> _NoiseBound:
    """Return the noise of a background that was clipped at 0, from its positive speckle."""
    if (image[::5, ::5] == 0).mean() < _MIN_CLIPPED_FRACTION:
        return _NoiseBound(0, 0)
    positive = (image > 0).astype(np.float32)
    transitions = (
        np.abs(positive - np.roll(positive, 1, 0)) + np.abs(positive - np.roll(positive, 1, 1))
    ) / 2
    positive_fraction = cv2.blur(positive, _SPECKLE_WINDOW)[::3, ::3]
    speckle_rate = cv2.blur(transitions, _SPECKLE_WINDOW)[::3, ::3]
    # Where about half of the pixels are 0, the others are the upper half of the noise.
    is_speckle = (
        (np.abs(positive_fraction - 0.5) < 0.2)
        & (speckle_rate > _MIN_SPECKLE_RATE)
        & (positive[::3, ::3] > 0)
    )
    if is_speckle.mean() < _MIN_SPECKLE_FRACTION:
        return _NoiseBound(0, 0)
    pixel_noise = _MAD_TO_SD * float(np.median(image[::3, ::3][is_speckle]))
    # White noise has a rate of 0.5. A lower rate means correlated noise, which a blur reduces less.
    blur_gain = np.interp(speckle_rate[is_speckle].mean(), (0.2, 0.5), (1, _BLUR_NOISE_GAIN))
    return _NoiseBound(pixel_noise, pixel_noise * float(blur_gain))
