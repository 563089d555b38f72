"""JPEG thumbnails of raw frames, which a study stores for visual checks of its outlines."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from shapespace.core.parallel import map_tasks
from shapespace.ingest.raw_images import RawImages

_LONG_SIDE_PIXELS = 560
_FRAMES_PER_MOVIE = 3
_MAX_MOVIES = 48  # per input: a directory of stills may contain thousands
_PERCENTILE_SAMPLE_SIZE = 200_000


@dataclass(frozen=True, eq=False)
class Preview:
    """The thumbnail of one frame, for display only."""

    movie: str
    frame: int
    shape: list[int]  # height and width of the raw image
    jpeg: np.ndarray  # the encoded bytes, as uint8


@dataclass(frozen=True, eq=False)
class Previews:
    """The previews of one input."""

    frames: list[Preview]


def scale_for_display(
    image: np.ndarray, low_percentile: float = 1.0, high_percentile: float = 99.8
) -> np.ndarray:
    """Map the range between two percentiles to uint8, with gamma 0.5 so that dim tails show."""
    pixels = np.nan_to_num(image.astype(np.float32))
    sample = pixels.ravel()[:: 1 + pixels.size // _PERCENTILE_SAMPLE_SIZE]
    black, white = np.percentile(sample, [low_percentile, high_percentile])
    normalized = np.clip((pixels - np.float32(black)) / np.float32(white - black or 1), 0, 1)
    return np.asarray(255 * np.sqrt(normalized)).astype(np.uint8)


def create_previews(raw_images: RawImages, frame_ranges: Mapping[str, tuple[int, int]]) -> Previews:
    """Create previews of the first, middle and last frame in each movie's inclusive range."""
    movies = [movie for movie in frame_ranges if movie in raw_images]
    frame_keys = []
    for movie in movies[:: -(-len(movies) // _MAX_MOVIES) or 1]:
        first, last = frame_ranges[movie]
        frames = [frame for frame in raw_images.get_frames(movie) if first <= frame <= last]
        indices = np.linspace(0, len(frames) - 1, min(len(frames), _FRAMES_PER_MOVIE)).astype(int)
        frame_keys += [(movie, int(frames[index])) for index in indices]

    def create_preview(frame_key: tuple[str, int]) -> Preview:
        image = scale_for_display(raw_images.read_plane(*frame_key))
        size = np.maximum(1, np.array(image.shape[::-1]) * _LONG_SIDE_PIXELS // max(image.shape))
        thumbnail = cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA)
        return Preview(*frame_key, list(image.shape), cv2.imencode(".jpg", thumbnail)[1].ravel())

    return Previews(list(map_tasks(create_preview, frame_keys)))
