"""Simulated training images: specimens of known optical thickness, and microscope models."""

from __future__ import annotations

import math

import cv2
import numpy as np
import torch
from scipy import ndimage

from shapespace.segmentation.augmentation import Augmenter, blur_images


def draw_texture(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Return Gaussian noise of unit variance with a correlation length of ``sigma`` pixels."""
    texture = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
    return texture / (texture.std() + 1e-6)


def simulate_labels(rng: np.random.Generator, size: int = 768) -> np.ndarray:
    """Return a label image of round to ruffled cells, from sparse to confluent."""
    radius = np.exp(rng.uniform(np.log(13), np.log(36)))
    coverage = np.exp(rng.uniform(np.log(0.1), np.log(1.6)))
    roughness, elongation = rng.uniform(0.03, 0.4), rng.uniform(0.05, 0.6)
    labels = np.zeros((size, size), np.int32)
    lowest_level = np.ones((size, size))
    centres = [rng.uniform(0, size, 2)]
    for _ in range(int(coverage * size**2 / (np.pi * radius**2)) * 2):
        centre = rng.uniform(0, size, 2)
        if rng.random() < 0.4:
            centre = centres[rng.integers(len(centres))] + rng.normal(0, 1.5 * radius, 2)
        if 0 <= centre.min() <= centre.max() < size and (
            np.linalg.norm(centres - centre, axis=1).min() > 1.3 * radius
        ):
            centres.append(centre)
    orders = np.arange(2, 14)[:, None]
    angles = np.linspace(-np.pi, np.pi, 256)
    for label, centre in enumerate(centres, start=1):
        box = tuple(
            slice(max(int(value - 4 * radius), 0), min(int(value + 4 * radius), size))
            for value in centre
        )
        y, x = np.mgrid[box] - centre[:, None, None]
        points = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
        stretch = np.exp(elongation * rng.uniform(0, 1.5))
        points = points.real / stretch + 1j * points.imag * stretch
        amplitudes = rng.normal(0, roughness, orders.shape) * 1.5 / orders**1.1
        harmonics = amplitudes * np.cos(orders * angles + rng.uniform(0, 7, orders.shape))
        outline = radius * np.exp(rng.normal(-0.1, 0.2) + harmonics.sum(axis=0))
        level = np.abs(points) / np.interp(np.angle(points), angles, outline)
        labels[box][level < lowest_level[box]] = label
        lowest_level[box] = np.minimum(level, lowest_level[box])
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is not None:
            components, _ = ndimage.label(labels[box] == label)
            largest = np.bincount(components.ravel())[1:].argmax() + 1
            labels[box][(components > 0) & (components != largest)] = 0
    return labels


def simulate_thickness(
    rng: np.random.Generator, labels: np.ndarray, phase_image: np.ndarray | None = None
) -> np.ndarray:
    """Return the optical thickness of the cells in ``labels``, with organelles and debris.

    A normalised ``phase_image`` of the same cells contributes their real texture.
    """
    thickness = np.zeros(labels.shape, np.float32)
    edge_height, exponent = rng.uniform(0.05, 0.6), rng.uniform(0.5, 2.0)
    nucleus_contrast = rng.uniform(-0.5, 0.8)
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        mask = labels[box] == label
        depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
        body = (depth / depth.max()) ** exponent
        body = ndimage.gaussian_filter(body, 0.15 * depth.max())
        y, x = np.indices(mask.shape) - np.reshape(ndimage.maximum_position(body), (2, 1, 1))
        points = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
        nucleus_radius = depth.max() * rng.uniform(0.4, 0.75)
        nucleus = np.hypot(points.real * rng.uniform(0.6, 1), points.imag) < nucleus_radius
        profile = edge_height * np.minimum(depth / 2, 1) + (1 - edge_height) * body
        profile *= 1 + nucleus_contrast * ndimage.gaussian_filter(nucleus.astype(float), 1)
        thickness[box][mask] = profile[mask] * np.exp(rng.normal(0, 0.35))

    texture = sum(
        rng.uniform(0, 0.16) * draw_texture(rng, labels.shape, sigma) for sigma in (0.8, 1.8, 5)
    )
    texture += rng.uniform(-1, 2) * (draw_texture(rng, labels.shape, 1.3) - 2).clip(0)
    if phase_image is not None:
        detail = np.arcsinh(phase_image)
        detail -= cv2.GaussianBlur(detail, (0, 0), 6)
        texture = 0.5 * texture - rng.uniform(0.2, 0.6) * detail
    thickness *= np.exp(texture.clip(-1.5, 1.2))
    debris = (draw_texture(rng, labels.shape, rng.uniform(1, 3)) - rng.uniform(2.7, 4)).clip(0)
    return thickness / np.percentile(thickness[labels > 0], 90) + rng.uniform(0, 1.5) * debris


def simulate_microscope(thickness: torch.Tensor, random: Augmenter) -> torch.Tensor:
    """Render ``thickness`` as fluorescence, phase contrast, DIC or defocused brightfield."""
    count, _, size, _ = thickness.shape

    def scale_contrast(images: torch.Tensor) -> torch.Tensor:
        return images / (images.pow(4).mean((2, 3), keepdim=True).pow(0.25) + 0.02)

    sharp = blur_images(thickness, random.draw_uniform(count, 0.4, 1.3), radius=4)
    wide = blur_images(thickness, random.draw_log_uniform(count, 3, 9), radius=20)
    haze = random.draw_uniform(count, 0, 0.4)
    fluorescence = torch.lerp(sharp, wide, haze) - random.draw_uniform(count, 0, 0.8) * sharp.mean(
        (2, 3), keepdim=True
    )

    # The halo and shade-off of phase contrast are a high-pass filter; thick parts reverse contrast.
    shift = (sharp - random.draw_uniform(count, 0.6, 1) * wide) * random.draw_uniform(count, 1, 5)
    phase_contrast = random.draw_uniform(count, 0, 1.2) * (1 - shift.cos()) - shift.sin()

    gradient_y, gradient_x = torch.gradient(sharp, dim=(2, 3))
    shear = random.draw_uniform(count, 0, 2 * math.pi)
    dic = gradient_x * shear.cos() + gradient_y * shear.sin()
    dic = dic + random.draw_uniform(count, -0.04, 0.04) * sharp

    defocus = random.draw_uniform(count, 0.7, 2.5)
    laplacian = blur_images(sharp, defocus, radius=8) - blur_images(sharp, 1.6 * defocus, radius=12)
    brightfield = laplacian * random.draw_uniform(count, -1, 1).sign()
    brightfield = brightfield - random.draw_uniform(count, 0, 0.08) * sharp

    modality = random.draw_uniform(count)
    images = scale_contrast(fluorescence)
    for threshold, candidate in ((0.28, phase_contrast), (0.52, dic), (0.78, brightfield)):
        candidate = scale_contrast(candidate)
        images = torch.where(modality > threshold, candidate, images)
    images = images * (1 - 2 * random.draw_bernoulli(count, 0.1).float())
    mottle = random.draw_smooth_field(count, size, size // 6) * random.draw_uniform(count, 0, 0.08)
    noise = blur_images(
        random.draw_normal(*images.shape), random.draw_uniform(count, 0.3, 1), radius=3
    )
    return 1.4 * images + mottle + noise * random.draw_log_uniform(count, 0.03, 0.45)
