"""Loading of the selected segmenter, and the test of whether it suits an input's images."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from shapespace.core.errors import WARNING_PREFIX, InputError
from shapespace.ingest.frames import get_frame_mask
from shapespace.ingest.previews import scale_for_display
from shapespace.ingest.raw_images import get_raw_channel_names, read_raw_plane
from shapespace.io.images.series import ImageSeries
from shapespace.segmentation.loading import load_segmenter
from shapespace.segmentation.segmenter import (
    MeanShiftSegmenter,
    Segmenter,
    TrainedSegmenter,
    is_bright_on_dark,
)
from shapespace.settings import MEAN_SHIFT, PHASE_CONTRAST, ReadOptions

_SAMPLE_FRAME_COUNT = 3  # per input; the majority decides, so one bad frame does not
_MAX_SAMPLE_SIDE_PX = 1536  # a larger frame is tested on its centre
_OUTLINE_COLOUR_BGR = (0, 0, 255)
_SEGMENTER_ADVICE = (
    f"For phase contrast, use --segmenter {PHASE_CONTRAST}. For other images, outline the cells of "
    "one frame, run `shapespace train`, and pass its model to --segmenter."
)


class UnsuitableImageError(InputError):
    """The default segmenter does not suit the images. ``preview_png`` shows its outlines."""

    preview_png = b""


def get_segmenter(options: ReadOptions) -> Segmenter:
    """Return the segmenter of ``options``, which is loaded unless `bind_segmenter` has done so."""
    name = options.segmenter_name
    if name == MEAN_SHIFT:
        return MeanShiftSegmenter(
            options.spatial_bandwidth, options.range_bandwidth, options.edge_level
        )
    if name.function is not None:
        return name.function
    if name.is_user_function:
        raise InputError(
            f"This study was segmented by your own function, {name}, which a study cannot store. "
            "To segment again, give it in Python: study.update(segmenter=...)."
        )
    return load_segmenter(name, device=options.device)


def bind_segmenter(options: ReadOptions) -> ReadOptions:
    """Return ``options`` with its segmenter loaded, so that several movies share one instance."""
    if options.segmenter is None:
        return options
    name = options.segmenter_name.bind_function(get_segmenter(options))
    return options.model_copy(update={"segmenter": name})


def check_segmenter(all_series: Sequence[ImageSeries], options: ReadOptions) -> list[str]:
    """Test the segmenter on sample frames of one input, and return a warning if it may not suit.

    Raises UnsuitableImageError instead if ``options.segmenter`` is None.
    """
    segmenter = get_segmenter(options)
    if not isinstance(segmenter, MeanShiftSegmenter | TrainedSegmenter):
        return []
    samples = _select_sample_frames(all_series, options)
    failures: list[tuple[ImageSeries, np.ndarray, str]] = []
    for index, (series, frame) in enumerate(samples):
        if 2 * max(len(failures), index - len(failures)) > len(samples):
            break  # The remaining frames cannot change the majority.
        with series:
            image = _crop_centre(read_raw_plane(series, frame, options.channel))
        if message := _describe_mismatch(segmenter, image):
            failures.append((series, image, message))
    if 2 * len(failures) <= len(samples):
        return []
    series, image, message = failures[0]
    if options.segmenter is not None:
        return [f"{WARNING_PREFIX}{series.name}: {message}"]
    has_other_channels = len(get_raw_channel_names(series)) > 1
    error = UnsuitableImageError(
        f"{series.files[0]}: {message} --segmenter {MEAN_SHIFT} continues regardless."
        + (" --channel selects another channel." if has_other_channels else "")
    )
    error.preview_png = _render_outlines(image, np.asarray(segmenter(image)))
    raise error


@contextmanager
def save_preview_on_error(output_path: Path | None) -> Iterator[None]:
    """Write the preview of an `UnsuitableImageError`, and add its path to the message.

    It is a new file beside ``output_path``, or in the temporary directory if that is None.
    """
    try:
        yield
    except UnsuitableImageError as error:
        directory = Path(tempfile.gettempdir()) if output_path is None else output_path.parent
        directory.mkdir(parents=True, exist_ok=True)
        stem = "shapespace" if output_path is None else output_path.name
        path, number = directory / f"{stem}-preview.png", 1
        while path.exists() and not _has_content(path, error.preview_png):
            number += 1
            path = directory / f"{stem}-preview-{number}.png"
        if not path.exists():
            with path.open("xb") as file:
                file.write(error.preview_png)
        raise InputError(f"{error}\nPreview of the outlines that it would give: {path}") from None


def _has_content(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False


def _select_sample_frames(
    all_series: Sequence[ImageSeries], options: ReadOptions
) -> list[tuple[ImageSeries, int]]:
    """Return evenly spaced frames among those that ``options`` select."""
    frames = [
        (series, frame)
        for series in all_series
        for frame in np.compress(get_frame_mask(np.array(series.frames), options), series.frames)
    ]
    indices = np.linspace(0, len(frames) - 1, min(len(frames), _SAMPLE_FRAME_COUNT)).astype(int)
    return [(frames[index][0], int(frames[index][1])) for index in indices]


def _crop_centre(image: np.ndarray) -> np.ndarray:
    top, left = (max(size - _MAX_SAMPLE_SIDE_PX, 0) // 2 for size in image.shape)
    return image[top : top + _MAX_SAMPLE_SIDE_PX, left : left + _MAX_SAMPLE_SIDE_PX]


def _describe_mismatch(segmenter: Segmenter, image: np.ndarray) -> str | None:
    if isinstance(segmenter, TrainedSegmenter):
        return segmenter.check_familiarity(image)
    if is_bright_on_dark(image):
        return None
    return (
        "The images are not separate bright cells on a dark background, which mean shift requires. "
        f"{_SEGMENTER_ADVICE}"
    )


def _render_outlines(image: np.ndarray, labels: np.ndarray) -> bytes:
    """Return a PNG of ``image`` with the boundaries of ``labels``."""
    pixels = cv2.cvtColor(scale_for_display(image), cv2.COLOR_GRAY2BGR)
    footprint = np.ones((3, 3), np.uint8)
    is_boundary = cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, footprint) > 0
    pixels[is_boundary & (labels > 0)] = _OUTLINE_COLOUR_BGR
    return cv2.imencode(".png", pixels)[1].tobytes()
