"""Fluorescence movies of simulated cells."""

from dataclasses import dataclass

import cv2
import numpy as np

from shapespace.core.errors import InputError
from shapespace.segmentation.masks import BoundingBox, compute_depth
from shapespace.simulate.experiment import Simulation

_SUPERSAMPLING = 4  # needed because a tail is only two or three pixels wide
_FIXED_POINT_BITS = 4
_TEXTURE_SIZE_PX = 256
_LAMELLA_FADE_UM = 2.0  # the distance over which the body's brightness fades to the lamella's
_TAIL_FADE_UM = 5.0  # the distance over which the body's brightness fades to the tail's


@dataclass(frozen=True)
class Microscope:
    """The imaging model of a `RenderedMovie`. One photon per pixel is one grey level.

    Parameters
    ----------
    body : float
        The brightness of the median cell in the first frame, in photons per pixel.
    tail_brightness : float
        The brightness of a tail, as a fraction of the body's.
    cell_variation, texture : float
        The SD of log brightness between cells, and within a cell.
    background : float
        In photons per pixel.
    vignetting : float
        The fraction of the light that is lost in the darkest corner.
    bleaching : float
        The fraction of the cells' brightness that is lost by the last frame.
    blur_px : float
        The SD of the Gaussian point spread function, in pixels.
    read_noise, offset : float
        The camera's noise SD and black level, in grey levels.
    hot_pixels : int
        The number of hot pixels.
    lamella_brightness : float
        The brightness of the lamella at the front of a cell, as a fraction of the body's.
    lamella_width_um : float
        Its width at the front, from which it tapers towards the sides. 0 gives no lamella.
    """

    body: float = 900.0
    tail_brightness: float = 0.1
    cell_variation: float = 0.25
    texture: float = 0.12
    background: float = 120.0
    vignetting: float = 0.35
    bleaching: float = 0.3
    blur_px: float = 0.7
    read_noise: float = 3.0
    offset: float = 100.0
    hot_pixels: int = 8
    lamella_brightness: float = 0.25
    lamella_width_um: float = 4.0


class RenderedMovie:
    """One movie of a simulation. Frames are rendered on demand, in any order and on any thread.

    Parameters
    ----------
    simulation : Simulation
        The result of `simulate_experiment`.
    movie : str
        A value of ``simulation.table["movie"]``.
    microscope : Microscope, optional
        The imaging model. The default is ``Microscope()``.
    seed : int
        The seed of the brightness, texture and noise.

    Attributes
    ----------
    shape : tuple of int
        The height and width of a frame, in pixels.

    Raises
    ------
    InputError
        If ``simulation`` has no such ``movie``.

    Examples
    --------
    >>> import shapespace as ss
    >>> simulation = ss.simulate_experiment(replicates=1, movies=1, cells=2, frames=10)
    >>> movie = ss.RenderedMovie(simulation, simulation.table["movie"][0])
    >>> len(movie), movie.image(0).dtype
    (10, dtype('uint16'))
    """

    def __init__(
        self,
        simulation: Simulation,
        movie: str,
        *,
        microscope: Microscope | None = None,
        seed: int = 0,
    ) -> None:
        table = simulation.table
        rows = np.flatnonzero(table["movie"] == movie)
        if not len(rows):
            raise InputError(f"The simulation has no movie {movie!r}. See its table['movie'].")
        self.shape = simulation.field_shape
        self._microscope = microscope = microscope or Microscope()
        self._seed = (seed, int(rows[0]))
        self._vertices = simulation.polygons.take(rows).vertices.reshape(len(rows), -1, 2)
        self._frames, self._tracks = (table[name].to_numpy()[rows] for name in ("frame", "track"))
        self._centroids_px = table[["x", "y"]].to_numpy()[rows] / simulation.pixel_size
        self._tail_lengths_px = table["tail_length"].to_numpy()[rows] / simulation.pixel_size
        self._pixel_size = simulation.pixel_size
        self._tail_fade_px = _TAIL_FADE_UM / simulation.pixel_size

        rng = np.random.default_rng(self._seed)
        track_count = self._tracks.max() + 1
        log_brightness = rng.normal(0, microscope.cell_variation, track_count)
        self._track_brightness = microscope.body * np.exp(log_brightness)
        white_noise = rng.standard_normal((_TEXTURE_SIZE_PX,) * 2, np.float32)
        smooth_noise = cv2.GaussianBlur(white_noise, (0, 0), 2)
        self._texture = np.exp(microscope.texture * smooth_noise / smooth_noise.std())
        self._texture_offsets = rng.integers(_TEXTURE_SIZE_PX, size=(track_count, 2))
        y, x = (np.linspace(0, 1, size) - rng.uniform(0.3, 0.7) for size in self.shape)
        squared_radii = np.add.outer(y**2, x**2)
        light_loss = microscope.vignetting * squared_radii / squared_radii.max()
        self._illumination = (1 - light_loss).astype(np.float32)
        self._hot_pixel_indices = rng.integers(self._illumination.size, size=microscope.hot_pixels)
        self._hot_pixel_levels = rng.uniform(2_000, 60_000, microscope.hot_pixels)

    def __len__(self) -> int:
        return int(self._frames.max()) + 1

    def image(self, frame: int) -> np.ndarray:
        """Render the camera image of one frame.

        Parameters
        ----------
        frame : int
            The frame index, from 0.

        Returns
        -------
        numpy.ndarray of uint16, shape (height, width)

        Raises
        ------
        InputError
            If ``frame`` is out of range.
        """
        microscope = self._microscope
        bleaching_factor = (1 - microscope.bleaching) ** (frame / max(len(self) - 1, 1))
        photons = np.full(self.shape, microscope.background, np.float32)
        for row in self._get_frame_rows(frame):
            box, coverage = self._rasterize_cell(row)
            emission = bleaching_factor * coverage * self._compute_brightness(row, box)
            emission *= self._compute_lamella_factor(row, box, coverage)
            photons[box] += cv2.GaussianBlur(emission, (0, 0), microscope.blur_px)
        photons *= self._illumination
        # At these counts Poisson noise is close to normal noise, which is much faster to sample.
        rng = np.random.default_rng((*self._seed, frame + 1))
        noise = rng.standard_normal(self.shape, np.float32)
        noise *= np.sqrt(photons + microscope.read_noise**2)
        photons += noise + microscope.offset
        photons.flat[self._hot_pixel_indices] += self._hot_pixel_levels
        grey_levels: np.ndarray = np.clip(np.rint(photons), 0, np.iinfo(np.uint16).max)
        return grey_levels.astype(np.uint16)

    def labels(self, frame: int) -> np.ndarray:
        """Render the ground-truth label image of one frame.

        Parameters
        ----------
        frame : int
            The frame index, from 0.

        Returns
        -------
        numpy.ndarray of int32, shape (height, width)
            The track of the cell that covers at least half of each pixel, or 0.

        Raises
        ------
        InputError
            If ``frame`` is out of range.
        """
        labels = np.zeros(self.shape, np.int32)
        for row in self._get_frame_rows(frame):
            box, coverage = self._rasterize_cell(row)
            labels[box][coverage >= 0.5] = self._tracks[row]
        return labels

    def _get_frame_rows(self, frame: int) -> np.ndarray:
        if not 0 <= frame < len(self):
            raise InputError(f"The movie has frames 0 to {len(self) - 1}, not {frame}.")
        return np.flatnonzero(self._frames == frame)

    def _rasterize_cell(self, row: int) -> tuple[BoundingBox, np.ndarray]:
        """Return a padded box around one cell, and the covered fraction of each pixel in it."""
        vertices, margin = self._vertices[row], 1 + 3 * self._microscope.blur_px
        start = np.maximum(vertices.min(axis=0) - margin, 0).astype(int)
        stop = np.minimum(vertices.max(axis=0) + margin + 1, self.shape[::-1]).astype(int)
        width, height = stop - start
        mask = np.zeros((height * _SUPERSAMPLING, width * _SUPERSAMPLING), np.uint8)
        points = ((vertices - start + 0.5) * _SUPERSAMPLING - 0.5) * 2**_FIXED_POINT_BITS
        cv2.fillPoly(mask, [np.rint(points).astype(np.int32)], (255,), shift=_FIXED_POINT_BITS)
        coverage = cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA) / np.float32(255)
        return (slice(start[1], stop[1]), slice(start[0], stop[0])), coverage

    def _compute_lamella_factor(
        self, row: int, box: BoundingBox, coverage: np.ndarray
    ) -> np.ndarray:
        """Return the factor by which the lamella dims each pixel of ``box``; 1 in the body."""
        y, x = np.ogrid[box]
        centroid = complex(*self._centroids_px[row])
        rear_tip = complex(*self._vertices[row, self._vertices.shape[1] // 2])
        angle_from_front = np.angle((x + 1j * y - centroid) * np.conj(centroid - rear_tip))
        taper = np.sqrt(np.maximum(np.cos(angle_from_front), 0))
        width_um = self._microscope.lamella_width_um * taper
        depth_um = compute_depth(coverage >= 0.5) * self._pixel_size
        weight = np.clip((width_um - depth_um) / _LAMELLA_FADE_UM + 0.5, 0, 1)
        weight *= np.minimum(width_um / _LAMELLA_FADE_UM, 1)
        factor: np.ndarray = 1 - (1 - self._microscope.lamella_brightness) * weight
        return factor

    def _compute_brightness(self, row: int, box: BoundingBox) -> np.ndarray:
        """Return one cell's photons per pixel over ``box``, before coverage and bleaching."""
        y, x = np.ogrid[box]
        track, tail_length = self._tracks[row], self._tail_lengths_px[row]
        tip_x, tip_y = self._vertices[row, self._vertices.shape[1] // 2]
        tip_distance = np.hypot(x - tip_x, y - tip_y)
        body_weight = np.clip((tip_distance - tail_length) / self._tail_fade_px, 0, 1)
        # A tail that is shorter than the fade distance is still nearly as bright as the body.
        dimming = (1 - self._microscope.tail_brightness) * min(tail_length / self._tail_fade_px, 1)
        left, top = self._texture_offsets[track] - self._centroids_px[row].astype(int)
        texture = self._texture[(y + top) % _TEXTURE_SIZE_PX, (x + left) % _TEXTURE_SIZE_PX]
        relative_brightness = 1 - dimming * (1 - body_weight)
        brightness: np.ndarray = self._track_brightness[track] * texture * relative_brightness
        return brightness
