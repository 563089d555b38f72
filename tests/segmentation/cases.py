"""Small synthetic images with known cells."""

import numpy as np
from scipy import ndimage

SHAPE = (160, 200)
Y, X = np.indices(SHAPE)


def make_disc(y, x, radius):
    return (np.hypot(Y - y, X - x) <= radius).astype(int)


def render_image(cells, brightness=500, seed=0):
    """Blur ``cells``, scale them by ``brightness``, and add a background of 100 and shot noise."""
    photons = 100 + brightness * ndimage.gaussian_filter(cells.astype(float), 0.8)
    return np.random.default_rng(seed).poisson(photons).astype(float)
