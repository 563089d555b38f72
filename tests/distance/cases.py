"""Families of shapes that exercise different error sources of the distance kernels."""

import numpy as np

from shapespace import Outlines

ANGLES = np.linspace(0, 2 * np.pi, 512, endpoint=False)


def make_radial_outlines(radii, stretch=1.0):
    """Return outlines with ``radii`` at `ANGLES`, and x multiplied by ``stretch``."""
    points = np.atleast_2d(radii) * np.exp(1j * ANGLES)
    xy = np.stack([points.real * stretch, points.imag], axis=-1)
    return Outlines.from_polygons(xy, staircase="keep")


def make_blobs(count, seed=0):
    """Return smooth shapes, from round to elongated."""
    rng = np.random.default_rng(seed)
    harmonics = np.arange(2, 9)[:, None]
    phases = rng.uniform(0, 7, (count, len(harmonics), 1))
    amplitudes = rng.normal(0, 0.35, (count, len(harmonics), 1)) / harmonics
    radii = np.exp((amplitudes * np.cos(harmonics * ANGLES + phases)).sum(axis=1))
    return make_radial_outlines(radii, rng.uniform(1, 3, (count, 1)))


def make_sized_blobs(count, pixel_size=None, seed=0):
    """Return blobs with log-normally distributed perimeters, of median 200 px."""
    perimeters = 200 * np.exp(np.random.default_rng(seed).normal(0, 0.3, (count, 1)))
    points = make_blobs(count, seed).nodes * perimeters
    xy = np.stack([points.real, points.imag], axis=-1)
    return Outlines.from_polygons(xy, staircase="keep", pixel_size=pixel_size)


def make_noisy_ellipses(count, seed=0):
    """Return ellipses with uniform white noise on the radius."""
    rng = np.random.default_rng(seed)
    amplitudes = 10 ** rng.uniform(-3, -0.3, (count, 1))
    radii = 1 + amplitudes * rng.uniform(-1, 1, (count, 512))
    return make_radial_outlines(radii, rng.uniform(1, 2, (count, 1)))


def make_rippled_ellipses(count, seed=0):
    """Return ellipses with one common high harmonic: the worst case for truncation error."""
    rng = np.random.default_rng(seed)
    harmonic = rng.integers(3, 90) * rng.choice([-1, 1])
    ripple = 10 ** rng.uniform(-2.5, 0, (count, 1)) / harmonic * np.exp(1j * harmonic * ANGLES)
    ellipse = np.exp(-1j * ANGLES) + rng.uniform(0, 0.5, (count, 1)) * np.exp(1j * ANGLES)
    nodes = (ellipse + ripple * np.exp(7j * rng.random((count, 1)))) / 7
    return Outlines.from_nodes([np.roll(row, rng.integers(512)) for row in nodes])


def make_near_duplicates(count, seed=0):
    """Return perturbed copies of one shape, with random rotations and start points."""
    rng = np.random.default_rng(seed)
    shape = (make_noisy_ellipses if seed % 2 else make_blobs)(1, seed).nodes[0]
    perturbations = 10 ** rng.uniform(-6, -0.5, (count, 1)) * make_blobs(count, seed + 1).nodes
    nodes = (shape + perturbations) * np.exp(7j * rng.random((count, 1)))
    return Outlines.from_nodes([np.roll(row, rng.integers(512)) for row in nodes])


def make_near_circles(count, seed=0):
    """Return shapes whose correlation is almost constant, with many peaks of similar height."""
    rng = np.random.default_rng(seed)
    harmonics = rng.integers(2, 14, (2, count, 1))
    amplitudes = 10 ** rng.uniform(-3.5, -0.7, (2, count, 1))
    phases = 7 * rng.random((2, count, 1))
    return make_radial_outlines(1 + (amplitudes * np.cos(harmonics * ANGLES + phases)).sum(axis=0))


def assert_within_bam_tolerance(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-3)
