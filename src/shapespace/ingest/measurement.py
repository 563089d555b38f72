"""Measurements from the raw image of an input: calibration, border cells and intensities."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import measure_polygons
from shapespace.ingest.field_edges import exclude_cells_at_box, find_imaged_box
from shapespace.ingest.raw_images import RawImages, get_raw_channel_names, index_fields
from shapespace.io.images.pairing import pair_by_name
from shapespace.io.images.series import ImageSeries, open_images
from shapespace.settings import ReadOptions
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.intensity import measure_intensities

_ORIGINAL_IMAGE_HINT = "Give the image that was segmented, uncropped and unscaled."


def get_mask_options(masks: Sequence[ImageSeries], options: ReadOptions) -> ReadOptions:
    """Return the options for reading an input that has a raw image.

    Unless the ``masks`` have several channels, ``options.channel`` refers to the raw image.
    """
    if any(len(series.channel_names) > 1 for series in masks):
        return options
    return options.model_copy(update={"channel": None})


def validate_raw_image(image: Path, masks: Sequence[ImageSeries], options: ReadOptions) -> None:
    """Raise InputError if the headers of ``image`` are invalid or do not match ``masks``."""
    all_series = open_images(image, options, paired_with_masks=True)
    # The masks may be in the directory of the images.
    mask_paths = {str(series.files[0]) for series in masks}
    raw_series = [item for item in all_series if str(item.files[0]) not in mask_paths] or all_series
    if options.channel is not None and get_mask_options(masks, options).channel is None:
        for series in raw_series:
            series.get_channel_index(options.channel, get_raw_channel_names(series))
    series_by_shape = {series.shape: series for series in raw_series}
    for series in masks:
        _validate_image_shape(series_by_shape.get(series.shape, raw_series[0]), series)
    # Separate files may be stills, of which only some were segmented.
    if len(masks) == len(raw_series) == len(raw_series[0].files) == 1:
        _validate_frame_count(image, raw_series[0].frames, masks[0].name, masks[0].frames, options)


def measure_raw_image(
    detections: Detections, image: Path, masks: Sequence[ImageSeries], options: ReadOptions
) -> Detections:
    """Add intensities and missing calibration from ``image``, and exclude border outlines.

    ``masks`` are the label images that ``detections`` were traced from; empty for outline formats.
    """
    if not len(detections):
        return detections
    movie_codes, movies = detections.table["movie"].factorize()
    with RawImages(image, options, movies) as raw_images:
        imaged_movies = [movie for movie in movies if movie in raw_images]
        _validate_mask_pairs(raw_images, imaged_movies, masks, options)
        _validate_frame_coverage(detections, raw_images)
        metadata = np.array([_get_metadata(raw_images, movie) for movie in movies], float)
        metadata = metadata[movie_codes]
        pixel_size, frame_interval, image_size = metadata[:, :2], metadata[:, 2], metadata[:, 3:]
        if not masks:
            if options.pixel_size is None:
                detections = _convert_to_pixels(detections, pixel_size, image)
            detections = _exclude_border_outlines(detections, image_size, image)
        detections = _fill_calibration(detections, pixel_size, frame_interval)
        detections = _add_intensities(detections, raw_images)
        notes = [*detections.notes, *raw_images.notes]
        notes += [note for movie in imaged_movies for note in raw_images.get_series(movie).notes]
    return replace(detections, notes=tuple(dict.fromkeys(notes)))


def _get_metadata(raw_images: RawImages, movie: str) -> tuple[float | None, ...]:
    """Return pixel width, pixel height, frame interval, image width and image height."""
    if movie not in raw_images:
        return (None,) * 5
    series = raw_images.get_series(movie)
    return series.pixel_width, series.pixel_height, series.frame_interval, *series.shape[::-1]


def _validate_mask_pairs(
    raw_images: RawImages, movies: list[str], masks: Sequence[ImageSeries], options: ReadOptions
) -> None:
    """Raise InputError if a movie's raw images and masks differ in shape or length."""
    movie_fields, still_fields = index_fields(masks)
    mask_fields = still_fields | movie_fields
    # A reader may have removed tokens such as "masks" from the movie names.
    mask_names = pair_by_name(movies, list(mask_fields), allow_partial=False)
    mask_names |= {movie: movie for movie in movies if movie in mask_fields}
    for movie, mask_name in mask_names.items():
        mask_series, mask_frames = mask_fields[mask_name]
        _validate_image_shape(raw_images.get_series(movie), mask_series)
        image_frames = raw_images.get_frames(movie)
        _validate_frame_count(raw_images.path, image_frames, movie, tuple(mask_frames), options)


def _validate_image_shape(image: ImageSeries, masks: ImageSeries) -> None:
    if image.shape != masks.shape:
        raise InputError(
            f"{image.files[0]}: is {image.shape[1]} × {image.shape[0]} pixels, but the masks in "
            f"{masks.files[0]} are {masks.shape[1]} × {masks.shape[0]}. {_ORIGINAL_IMAGE_HINT}"
        )


def _validate_frame_count(
    image: Path,
    image_frames: Sequence[int],
    movie: str,
    mask_frames: Sequence[int],
    options: ReadOptions,
) -> None:
    image_count, mask_count = image_frames[-1] + 1, mask_frames[-1] + 1
    if options.frames is None and image_count != mask_count:
        raise InputError(
            f"{image}: has {image_count:,} frames, but the masks of {movie} have {mask_count:,}. "
            "Give the movie that was segmented or, if both start together, "
            f"--frames 0:{min(image_count, mask_count)}."
        )


def _validate_frame_coverage(detections: Detections, raw_images: RawImages) -> None:
    """Raise InputError if a movie has images, but none for a frame with included objects."""
    frame_keys = detections.table.loc[detections.kept, ["movie", "frame"]].drop_duplicates()
    for movie, frames in frame_keys.groupby("movie")["frame"]:
        if movie in raw_images and (missing := set(frames) - set(raw_images.get_frames(movie))):
            raise InputError(
                f"{raw_images.path}: has no image for {len(missing):,} frames of {movie}, from "
                f"frame {min(missing)}. Give the whole movie, or read only a part, such as "
                f"--frames 0:{min(missing)}."
            )


def _convert_to_pixels(detections: Detections, pixel_size: np.ndarray, image: Path) -> Detections:
    """Rescale outlines that are in µm and have no pixel size to the image's ``pixel_size``."""
    table = detections.table
    current_size = table[["pixel_width", "pixel_height"]].to_numpy()
    is_physical = (table["length_unit"] != "px").to_numpy(bool) & (current_size == 1).all(axis=1)
    if not is_physical.any():
        return detections
    if np.isnan(pixel_size[is_physical]).any():
        raise InputError(
            f"{image}: has no pixel size, and its outlines are in µm. Give --pixel-size."
        )
    polygons = detections.polygons.scale(np.where(is_physical[:, None], 1 / pixel_size, 1))
    width, height = np.where(is_physical[:, None], pixel_size, current_size).T
    return replace(detections, polygons=polygons).assign(pixel_width=width, pixel_height=height)


def _exclude_border_outlines(
    detections: Detections, image_size: np.ndarray, image: Path
) -> Detections:
    """Exclude outlines in the outermost pixels, as for masks; one outside the image is an error."""
    bounds = measure_polygons(detections.polygons)
    top_left = np.column_stack([bounds.left, bounds.top])
    bottom_right = np.column_stack([bounds.right, bounds.bottom])
    is_outside = detections.kept & ((top_left > image_size) | (bottom_right < -1)).any(axis=1)
    if is_outside.any():
        row = is_outside.argmax()
        raise InputError(
            f"{image}: is {image_size[row, 0]:.0f} × {image_size[row, 1]:.0f} pixels, but an "
            f"outline of {detections.table['movie'][row]} lies at x = {bounds.x[row]:.0f}, "
            f"y = {bounds.y[row]:.0f}. {_ORIGINAL_IMAGE_HINT}"
        )
    at_border = ((top_left <= 0) | (bottom_right >= image_size - 1)).any(axis=1)
    return detections.exclude(at_border, reasons.BORDER)


def _fill_calibration(
    detections: Detections, pixel_size: np.ndarray, frame_interval: np.ndarray
) -> Detections:
    """Set the pixel size and frame interval of the objects that have none."""
    table = detections.table
    use_image = (table["length_unit"] == "px").to_numpy(bool) & np.isfinite(pixel_size[:, 0])
    current_interval = table["frame_interval"]
    return detections.assign(
        pixel_width=table["pixel_width"].mask(use_image, pixel_size[:, 0]),
        pixel_height=table["pixel_height"].mask(use_image, pixel_size[:, 1]),
        length_unit=table["length_unit"].mask(use_image, "µm"),
        frame_interval=np.where(current_interval.isna(), frame_interval, current_interval),
    )


def _add_intensities(detections: Detections, raw_images: RawImages) -> Detections:
    """Read each frame once, to measure intensities and to exclude the cells at a zero margin."""
    keys = detections.table[["movie", "frame"]].drop_duplicates()
    image_frames = {
        movie: set(raw_images.get_frames(movie))
        for movie in keys["movie"].unique()
        if movie in raw_images
    }
    frame_keys = [
        (movie, frame) for movie, frame in keys.to_numpy() if frame in image_frames.get(movie, ())
    ]
    field_boxes = {}

    def read_channels(movie: str, frame: int) -> list[np.ndarray]:
        planes = raw_images.read_channels(movie, frame)
        if np.isfinite(box := find_imaged_box(planes[0])).any():
            field_boxes[movie, frame] = box
        return planes

    detections = measure_intensities(
        detections, read_channels, frame_keys, close_files=raw_images.close
    )
    if field_boxes:
        object_keys = zip(detections.table["movie"], detections.table["frame"], strict=True)
        boxes = np.array([field_boxes.get(key, (np.nan,) * 4) for key in object_keys])
        detections = exclude_cells_at_box(detections, boxes)
    for channel_names in dict.fromkeys(map(raw_images.get_channel_names, image_frames)):
        channel_list = ", ".join(
            name if name == str(index) else f"{index} ({name})"
            for index, name in enumerate(channel_names)
        )
        detections = detections.with_note(f"Intensities are of channel {channel_list}.")
    return detections
