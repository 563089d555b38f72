"""Access to the raw images of an input by movie name and frame number."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from natsort import natsorted

from shapespace.core.errors import InputError
from shapespace.io.images.pairing import pair_by_name
from shapespace.io.images.series import ImageSeries, open_images
from shapespace.io.images.stack import find_channel_index
from shapespace.settings import ReadOptions

_COLOURS = ("red", "green", "blue")


class FieldOfView(NamedTuple):
    """A complete series, or one of its files as a still."""

    series: ImageSeries
    frames: dict[int, int]  # the frame of the series, by the frame of the detections


def index_fields(
    all_series: Sequence[ImageSeries],
) -> tuple[dict[str, FieldOfView], dict[str, FieldOfView]]:
    """Return the fields of view by name: first read as movies, then as one still per file."""
    movies = {
        series.name: FieldOfView(series, {frame: frame for frame in series.frames})
        for series in all_series
    }
    stills: dict[str, FieldOfView] = {}
    for series in all_series:
        if len(series.files) > 1:
            for frame in series.frames:
                stills[series.get_still_name(frame)] = FieldOfView(series, {0: frame})
        else:
            stills[series.name] = movies[series.name]
    return movies, stills


def get_raw_channel_names(series: ImageSeries) -> tuple[str, ...]:
    """Return the channel names of a raw image. Each colour of an RGB image is a channel."""
    if series.samples_per_pixel < len(_COLOURS):
        return series.channel_names
    if len(series.channel_names) == 1:
        return _COLOURS
    return tuple(f"{name} {colour}" for name in series.channel_names for colour in _COLOURS)


def read_raw_plane(series: ImageSeries, frame: int, channel: int | str | None) -> np.ndarray:
    """Return the plane that is segmented: ``channel``, or else the first channel."""
    channel_names = get_raw_channel_names(series)
    colour_count = len(channel_names) // len(series.channel_names)
    channel_index = 0 if channel is None else series.get_channel_index(channel, channel_names)
    stored_channel, colour_index = divmod(channel_index, colour_count)
    pixels = np.atleast_3d(series.read_frame(frame, stored_channel))
    if colour_count > 1 and channel is None:
        # An RGB image of a single stain may have the signal in any colour.
        return np.asarray(pixels[..., :colour_count].sum(axis=-1, dtype=np.float32))
    return pixels[..., colour_index]


class RawImages:
    """Reads the raw image of a movie and frame. It is thread-safe, and a context manager.

    Parameters
    ----------
    path
        A file, directory or zip: the raw images of an input, or the input itself if it is raw.
    options
        The options that the input was read with.
    movies
        All movie names of the input, as `read_detections` returned them. Each is paired with an
        image by name, or else by order. If there are none, the images' own names are used.
    """

    def __init__(self, path: Path, options: ReadOptions, movies: Iterable[str] = ()) -> None:
        self.path = Path(path)
        self.notes: tuple[str, ...] = ()
        self._default_channel = options.channel
        self._all_series = open_images(self.path, options, paired_with_masks=True)
        movie_fields, still_fields = index_fields(self._all_series)
        self._fields = still_fields | movie_fields
        if names := natsorted(set(movies)):
            self._fields = self._pair_fields(names, movie_fields, still_fields)

    def __contains__(self, movie: object) -> bool:
        """Return whether ``movie`` has an image; the user may have provided only some."""
        return movie in self._fields

    def get_series(self, movie: str) -> ImageSeries:
        """Return the series that contains ``movie``, which has its calibration."""
        return self._get_field(movie).series

    def get_frames(self, movie: str) -> tuple[int, ...]:
        """Return the frame numbers of ``movie`` that have an image."""
        return tuple(self._get_field(movie).frames)

    def get_shape(self, movie: str) -> tuple[int, int]:
        """Return the height and width of the images of ``movie``."""
        return self.get_series(movie).shape

    def get_channel_names(self, movie: str) -> tuple[str, ...]:
        """Return the name of each channel of ``movie``."""
        return get_raw_channel_names(self.get_series(movie))

    def read_plane(self, movie: str, frame: int, channel: int | str | None = None) -> np.ndarray:
        """Return one channel of one frame, shape (height, width), in the file's dtype.

        ``channel`` defaults to ``options.channel`` if the image has it, and else to the first.
        """
        series, names = self.get_series(movie), self.get_channel_names(movie)
        if channel is None:
            channel_index = find_channel_index(names, self._default_channel) or 0
        else:
            channel_index = series.get_channel_index(channel, names)
        colour_count = len(names) // len(series.channel_names)
        stored_channel, colour_index = divmod(channel_index, colour_count)
        return self._read_colour_planes(movie, frame, stored_channel)[colour_index]

    def read_segmented_plane(self, movie: str, frame: int) -> np.ndarray:
        """Return the plane that a segmenter would get; see `read_raw_plane`."""
        series, frames = self._get_field(movie)
        return read_raw_plane(series, frames[frame], self._default_channel)

    def read_channels(self, movie: str, frame: int) -> list[np.ndarray]:
        """Return the plane of each channel of one frame."""
        return [
            plane
            for stored_channel in range(len(self.get_series(movie).channel_names))
            for plane in self._read_colour_planes(movie, frame, stored_channel)
        ]

    def close(self) -> None:
        """Close the files. A later read reopens them."""
        for series in self._all_series:
            series.close()

    def _read_colour_planes(self, movie: str, frame: int, stored_channel: int) -> list[np.ndarray]:
        series, frames = self._get_field(movie)
        if frame not in frames:
            raise InputError(
                f"{self.path}: has no image for frame {frame} of {movie}. Give the whole movie."
            )
        pixels = np.atleast_3d(series.read_frame(frames[frame], stored_channel))
        colour_count = len(_COLOURS) if series.samples_per_pixel >= len(_COLOURS) else 1
        return [pixels[..., colour_index] for colour_index in range(colour_count)]

    def _get_field(self, movie: str) -> FieldOfView:
        if movie in self._fields:
            return self._fields[movie]
        raise InputError(f"{self.path}: contains no image for {movie}. Name the image after it.")

    def _pair_fields(
        self,
        movies: list[str],
        movie_fields: dict[str, FieldOfView],
        still_fields: dict[str, FieldOfView],
    ) -> dict[str, FieldOfView]:
        """Pair ``movies`` with fields of view by name or else by order, and set ``notes``."""
        fields = still_fields | movie_fields
        # With a single movie, the file of one of its frames must not match on a partial name.
        is_single_movie = len(movies) == len(movie_fields) == 1
        pairs = pair_by_name(movies, list(fields), allow_partial=not is_single_movie)
        is_one_to_one = len(set(pairs.values())) == len(pairs)
        if is_one_to_one and len(pairs) in (len(movies), len(movie_fields), len(still_fields)):
            if unpaired := [movie for movie in movies if movie not in pairs]:
                self.notes = (
                    f"{self.path.name}: has no image for {len(unpaired):,} of {len(movies):,} "
                    f"movies, such as {unpaired[0]}. Their cells have no intensities.",
                )
            return {movie: fields[image] for movie, image in pairs.items()}
        for candidates in (movie_fields, still_fields):
            ordered_pairs = dict(zip(movies, natsorted(candidates), strict=False))
            if len(candidates) == len(movies) and pairs.items() <= ordered_pairs.items():
                if not is_single_movie:
                    self.notes = (
                        f"{self.path.name}: the images were paired with the movies by order, "
                        f"from {ordered_pairs[movies[0]]} for {movies[0]} "
                        f"to {ordered_pairs[movies[-1]]} for {movies[-1]}.",
                    )
                return {movie: candidates[image] for movie, image in ordered_pairs.items()}
        subject = next((movie for movie in movies if movie not in pairs), "each of the movies")
        raise InputError(
            f"{self.path}: cannot tell which of its {len(still_fields):,} images belongs to "
            f"{subject}. Name each image after its masks or outlines, or give just the "
            f"{len(movies):,} that belong to them, in the same order."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
