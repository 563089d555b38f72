"""Outlines with known classes."""

import numpy as np

from shapespace.outlines.outlines import Outlines

ANGLES = np.linspace(0, 2 * np.pi, 96, endpoint=False)


def make_lobed_outlines(lobe_counts, seed=0):
    """Return one randomly perturbed outline for each of ``lobe_counts``."""
    rng = np.random.default_rng(seed)
    lobe_counts = np.asarray(lobe_counts)[:, None]
    radii = 1 + 0.4 * np.cos(lobe_counts * ANGLES)
    for harmonic in 2, 3, 4:
        amplitudes = rng.normal(0, 0.02, lobe_counts.shape)
        radii += amplitudes * np.cos(harmonic * ANGLES + 7 * rng.random(lobe_counts.shape))
    xy = np.stack([radii * np.cos(ANGLES), radii * np.sin(ANGLES)], axis=-1)
    return Outlines.from_polygons(xy, staircase="keep")
