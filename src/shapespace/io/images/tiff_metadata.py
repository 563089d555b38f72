"""The calibration in a TIFF file: OME, ImageJ, MetaMorph, LSM, Micro-Manager or plain tags."""

import html
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from shapespace.io.images.stack import (
    MAX_TIMESTAMP_COUNT,
    compute_frame_interval,
    select_frame_interval,
    validate_pixel_size,
)
from shapespace.io.units import get_micrometres_per_unit, get_minutes_per_unit

if TYPE_CHECKING:
    from tifffile import TiffFile

MICROMANAGER_TAG = 51123

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_METASERIES_PROPERTY = re.compile(r'prop id="([^"]*)" type="[^"]*" value="([^"]*)"')
# Planes that are further apart in time are frames, whatever z distance they record.
_MAX_Z_STEP_MINUTES = 10 / 60


class TiffMetadata(NamedTuple):
    """The `ImageStack` fields that come from tags, and the axis along the pages if they give it."""

    pixel_size: tuple[float, float] | None
    z_spacing: float | None = None
    frame_interval: float | None = None
    channel_names: tuple[str, ...] = ()
    is_depth_explicit: bool = False
    timestamp: float | None = None
    page_axis: str = ""


def read_metadata(tiff: TiffFile, series_count: int) -> list[TiffMetadata]:
    """Return the metadata of each of the first ``series_count`` series."""
    if tiff.is_ome:
        images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
        if images:
            last_index = len(images) - 1
            return [_parse_ome(images[min(index, last_index)]) for index in range(series_count)]
    return [_parse_vendor_tags(tiff) or _parse_tags(tiff)] * series_count


def parse_micromanager_plane(plane: Mapping[str, Any], summary: Mapping[str, Any]) -> TiffMetadata:
    """Return the pixel size, channel and time in the JSON metadata of a Micro-Manager plane."""
    sizes = (
        _scale_positive(source.get(key))
        for source in (plane, summary)
        for key in ("PixelSizeUm", "PixelSize_um")
    )
    size = next(filter(None, sizes), None)
    elapsed_ms = plane.get("ElapsedTime-ms")
    return TiffMetadata(
        pixel_size=validate_pixel_size(size, size),
        channel_names=(str(plane.get("Channel") or ""),),
        timestamp=None if elapsed_ms is None else float(elapsed_ms) / 1000,
    )


def _parse_vendor_tags(tiff: TiffFile) -> TiffMetadata | None:
    if tiff.is_lsm:
        return _parse_lsm(tiff.lsm_metadata or {})
    if tiff.is_stk:
        return _parse_stk(tiff.stk_metadata or {})
    if tiff.is_metaseries:
        return _parse_metaseries(tiff)
    if len(tiff.pages) > 1:
        return None
    plane = tiff.pages.first.tags.valueof(MICROMANAGER_TAG)
    info = str((tiff.imagej_metadata or {}).get("Info", ""))
    if plane is None and '"ElapsedTime-ms"' in info:
        # Separate image files have the JSON in ImageJ's Info property, which ImageJ retains when
        # it rescales an image. The pixel size is therefore taken from the tags.
        with suppress(ValueError, AttributeError):
            timestamp = parse_micromanager_plane(json.loads(info), {}).timestamp
            return _parse_tags(tiff)._replace(timestamp=timestamp)
    return parse_micromanager_plane(plane, {}) if isinstance(plane, dict) else None


def _parse_lsm(info: Mapping[str, Any]) -> TiffMetadata:
    """Parse the CZ_LSMINFO tag, which is in metres and seconds."""
    width, height = (_scale_positive(info.get(f"VoxelSize{axis}"), 1e6) for axis in "XY")
    return TiffMetadata(
        pixel_size=validate_pixel_size(width, height),
        frame_interval=select_frame_interval(
            compute_frame_interval(info.get("TimeStamps", ())),
            _scale_positive(info.get("TimeIntervall"), 1 / 60),
        ),
        channel_names=tuple((info.get("ChannelColors") or {}).get("ColorNames", ())),
        is_depth_explicit=True,
    )


def _parse_stk(tags: Mapping[str, Any]) -> TiffMetadata:
    """Parse MetaMorph's UIC tags."""
    factor = get_micrometres_per_unit(str(tags.get("CalibrationUnits", "")))
    width, height = (_scale_positive(tags.get(f"{axis}Calibration"), factor) for axis in "XY")
    dates = tags.get("DatetimeCreated")
    seconds = (
        [] if dates is None else (dates.astype("datetime64[ms]").astype(float) / 1000).tolist()
    )
    return _describe_metamorph_planes(
        validate_pixel_size(width, height) if tags.get("SpatialCalibration") else None,
        seconds,
        has_z_steps=bool(np.all(tags.get("ZDistance", 0))),
    )


def _parse_metaseries(tiff: TiffFile) -> TiffMetadata:
    """Parse the properties in each page's description, which is often not well-formed XML."""
    planes = [
        dict(_METASERIES_PROPERTY.findall(tiff.pages[index].aspage().description))
        for index in range(min(len(tiff.pages), MAX_TIMESTAMP_COUNT))
    ]
    first_plane = planes[0]
    factor = get_micrometres_per_unit(first_plane.get("spatial-calibration-units", ""))
    width, height = (
        _scale_positive(
            first_plane.get(f"spatial-calibration-{axis}", "").replace(",", "."), factor
        )
        for axis in "xy"
    )
    is_calibrated = first_plane.get("spatial-calibration-state") == "on"
    seconds = []
    with suppress(KeyError, ValueError):
        seconds = [
            datetime.strptime(
                plane["acquisition-time-local"] + "Z", "%Y%m%d %H:%M:%S.%f%z"
            ).timestamp()
            for plane in planes
        ]
    # Autofocus also changes z between frames, but not in equal steps.
    z_steps = np.diff([float(plane.get("z-position", "0").replace(",", ".")) for plane in planes])
    metadata = _describe_metamorph_planes(
        validate_pixel_size(width, height) if is_calibrated else None,
        seconds,
        has_z_steps=bool(z_steps.all() and np.allclose(z_steps, z_steps[:1], rtol=0.25)),
    )
    name = first_plane.get("_IllumSetting_") or first_plane.get("image-name", "")
    return metadata._replace(channel_names=(html.unescape(name),))


def _describe_metamorph_planes(
    pixel_size: tuple[float, float] | None, seconds: list[float], *, has_z_steps: bool
) -> TiffMetadata:
    """Return the metadata of planes that were acquired at ``seconds``, as depth or as time."""
    metadata = TiffMetadata(pixel_size, timestamp=seconds[0] if seconds else None)
    interval = compute_frame_interval(seconds)
    if has_z_steps and (interval or 0) < _MAX_Z_STEP_MINUTES:
        return metadata._replace(page_axis="Z", is_depth_explicit=True)
    page_axis = "T" if interval and not has_z_steps else "Q"
    return metadata._replace(page_axis=page_axis, frame_interval=interval)


def _parse_ome(pixels: ElementTree.Element) -> TiffMetadata:
    def get_micrometres(name: str) -> float | None:
        factor = get_micrometres_per_unit(pixels.get(f"{name}Unit", "µm"))
        return _scale_positive(pixels.get(name), factor)

    def get_minutes(element: ElementTree.Element, name: str) -> float:
        factor = get_minutes_per_unit(element.get(f"{name}Unit", "s"))
        return float(element.get(name, "nan")) * (factor or 0)

    times = {
        int(plane.get("TheT", 0)): get_minutes(plane, "DeltaT")
        for plane in pixels.findall("{*}Plane")
        if plane.get("TheZ") == plane.get("TheC") == "0"
    }
    seconds = {frame: 60 * time for frame, time in sorted(times.items()) if math.isfinite(time)}
    return TiffMetadata(
        pixel_size=validate_pixel_size(
            get_micrometres("PhysicalSizeX"), get_micrometres("PhysicalSizeY")
        ),
        z_spacing=get_micrometres("PhysicalSizeZ"),
        # TimeIncrement is the requested interval, which a slow acquisition exceeds.
        frame_interval=select_frame_interval(
            compute_frame_interval(list(seconds.values()), list(seconds)),
            _scale_positive(get_minutes(pixels, "TimeIncrement")),
        ),
        timestamp=seconds.get(0),
        channel_names=tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel")),
    )


def _parse_tags(tiff: TiffFile) -> TiffMetadata:
    imagej = tiff.imagej_metadata or {}
    tags = tiff.pages.first.tags

    def get_micrometres(resolution_tag: str, unit: str) -> float | None:
        pixel_count, length = tags.valueof(resolution_tag, (0, 0))
        if not pixel_count:
            return None
        return _scale_positive(length / pixel_count, get_micrometres_per_unit(unit))

    x_unit = str(imagej.get("unit", _RESOLUTION_UNITS.get(tags.valueof("ResolutionUnit", 2), "")))
    y_unit = str(imagej.get("yunit", x_unit))
    minutes_per_unit = get_minutes_per_unit(imagej.get("tunit", "s"))
    has_channel_labels = isinstance(imagej.get("Labels"), list) and imagej.get("channels", 1) > 1
    return TiffMetadata(
        pixel_size=validate_pixel_size(
            get_micrometres("XResolution", x_unit), get_micrometres("YResolution", y_unit)
        ),
        z_spacing=_scale_positive(imagej.get("spacing")),
        frame_interval=_scale_positive(imagej.get("finterval"), minutes_per_unit),
        channel_names=tuple(imagej["Labels"][: imagej["channels"]]) if has_channel_labels else (),
    )


def _scale_positive(value: float | str | None, factor: float | None = 1) -> float | None:
    """Return ``value * factor`` if it is positive and finite, else None."""
    scaled_value = float(value or 0) * (factor or 0)
    return scaled_value if 0 < scaled_value < math.inf else None
