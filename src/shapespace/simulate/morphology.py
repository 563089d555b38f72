"""The outlines of simulated cells.

An outline is a positive radius at each of a fixed set of angles about the nucleus, so it cannot
intersect itself. The tail is bent by a radius-dependent rotation, which preserves that property.
"""

import numpy as np

from shapespace.core.parallel import map_tasks, split_range
from shapespace.simulate.behaviour import Behaviour

_RUFFLE_HARMONICS = np.arange(2, 19)
_PROTRUSION_COUNT = 3
_TAIL_HALF_WIDTH = 0.055  # near the tip, in body radii


def _make_vertex_angles() -> np.ndarray:
    """Return ascending angles from the rear in (−π, π), densest near 0 to resolve the thin tail."""
    angles = [0.0015]
    while angles[-1] < np.pi - 0.075:
        angles.append(angles[-1] + min(0.003 + 0.13 * angles[-1], 0.05))
    return np.concatenate([-np.array(angles[::-1]), angles]).astype(np.float32)


_ANGLES = _make_vertex_angles()


def _interpolate_radii(radii: list[float]) -> np.ndarray:
    """Evaluate at ``_ANGLES`` the cosine series through ``radii``, evenly spaced rear to front."""
    orders = np.arange(len(radii))
    basis = np.cos(np.outer(np.linspace(0, np.pi, len(radii)), orders))
    interpolated: np.ndarray = np.cos(np.outer(_ANGLES, orders)) @ np.linalg.solve(basis, radii)
    return interpolated.astype(np.float32)


# Each polarised body is an interpolation between these two profiles.
_FAN_RADII = _interpolate_radii([1.35, 0.88, 0.6, 0.56, 0.72, 1.14, 1.32, 1.25, 1.2])
_KITE_RADII = _interpolate_radii([1.6, 0.98, 0.62, 0.52, 0.55, 0.72, 1.25, 1.65, 1.68])


def simulate_outlines(
    behaviour: Behaviour,
    heading: np.ndarray,
    radius_um: np.ndarray,
    frame_interval: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return vertices in µm relative to the nucleus, with the front towards +x.

    ``heading`` has shape (n_cells, n_frames), ``radius_um`` has shape (n_cells,), and
    ``frame_interval`` is in minutes. The result is complex64, of shape
    (n_cells * n_frames, n_vertices), ordered by cell. The middle vertex is the rear tip.
    """
    cell_count, frame_count = heading.shape

    def sample_noise(correlation_minutes: float, column_count: int = 1) -> np.ndarray:
        """Return AR(1) noise of unit variance, shape (n_shapes, column_count)."""
        correlation = np.exp(-frame_interval / correlation_minutes)
        values = rng.standard_normal((cell_count, frame_count, column_count), np.float32)
        for frame in range(1, frame_count):
            values[:, frame] *= np.sqrt(1 - correlation**2)
            values[:, frame] += correlation * values[:, frame - 1]
        return values.reshape(-1, column_count)

    def as_column(values: np.ndarray) -> np.ndarray:
        """Broadcast ``values`` to (n_cells, n_frames), and reshape them to (n_shapes, 1)."""
        return np.broadcast_to(values, heading.shape).reshape(-1, 1).astype(np.float32)

    polarities, headings = as_column(behaviour.polarity), as_column(heading)
    body_radii = as_column(radius_um[:, None]) * np.exp(0.03 * sample_noise(60))
    tail_lengths = as_column(behaviour.tail_length_um) / body_radii
    mean_kite_weights = as_column(rng.uniform(0.1, 0.9, (cell_count, 1)))
    kite_weights = np.clip(mean_kite_weights + 0.2 * sample_noise(90), 0, 1)
    curvatures = 0.16 * polarities * np.clip(sample_noise(200), -2.5, 2.5)
    # Ruffles and protrusions are in image coordinates, so a turn does not rotate a round cell.
    ruffles = sample_noise(25, 2 * len(_RUFFLE_HARMONICS)).view(np.complex64)
    ruffles *= 0.085 * _RUFFLE_HARMONICS**-0.9 * np.exp(1j * _RUFFLE_HARMONICS * headings)
    ruffle_basis = np.exp(-1j * np.outer(_ANGLES, _RUFFLE_HARMONICS)).astype(np.complex64)
    protrusion_heights = 0.42 * np.clip(sample_noise(45, _PROTRUSION_COUNT) - 0.5, 0, 2)
    protrusion_angles = 2 * sample_noise(4000, _PROTRUSION_COUNT) - headings
    concentrations = 40 * np.exp(0.6 * np.clip(sample_noise(300, _PROTRUSION_COUNT), -2, 2))
    front_weights = 1 - np.exp(-((_ANGLES / 0.55) ** 2))  # 0 at the rear, 1 away from it

    def compute_vertices(rows: slice) -> np.ndarray:
        polarity, tail_length = polarities[rows], tail_lengths[rows]
        body = 1 + polarity * (_FAN_RADII + kite_weights[rows] * (_KITE_RADII - _FAN_RADII) - 1)
        log_deformation = ruffles[rows].view(np.float32) @ ruffle_basis.view(np.float32).T
        for index in range(_PROTRUSION_COUNT):
            # Each protrusion has a von Mises profile.
            cosine_offset = np.cos(_ANGLES - protrusion_angles[rows, index, None]) - 1
            exponent = np.maximum(concentrations[rows, index, None] * cosine_offset, -20)
            log_deformation += protrusion_heights[rows, index, None] * np.exp(exponent)
        # A polarised cell ruffles at its front, and its rear is smooth.
        body *= np.exp(log_deformation * (1 - polarity * (1 - 0.85 * front_weights)))
        # A radius proportional to 1 / angle gives constant width. The fourth power rounds the tip.
        lateral_offset = _ANGLES * (tail_length + 0.6) / _TAIL_HALF_WIDTH
        falloff = np.sqrt(np.sqrt(1 + np.square(lateral_offset * lateral_offset)))
        radii = body + tail_length * (1 - front_weights) / falloff
        angles = _ANGLES + curvatures[rows] * np.log1p(radii * radii / 4)
        radii *= -body_radii[rows]
        return np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1).view(np.complex64)

    chunks = map_tasks(compute_vertices, split_range(cell_count * frame_count, 512))
    return np.concatenate(list(chunks))[..., 0]
