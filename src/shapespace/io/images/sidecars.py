"""Metadata that microscopes store in separate files: MetaMorph, Operetta and Leica."""

import html
import mmap
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from shapespace.io import limits, metamorph_index
from shapespace.io.files import wrap_read_errors
from shapespace.io.images.stack import ImageStack, validate_pixel_size
from shapespace.io.units import get_micrometres_per_unit, get_minutes_per_unit

_HARMONY_INDEX_NAMES = ("Index.idx.xml", "Index.xml", "Index.ref.xml")
_HARMONY_NAME = re.compile(r"r[0-9]+c[0-9]+f[0-9]+p[0-9]+-ch([0-9]+)(?:sk|t)[0-9]+(?:fk1fl1)?")
# Harmony 5 describes the channel in each Image, and Harmony 6 once, in an Entry.
_HARMONY_ELEMENT = re.compile(
    rb'<(URL|AbsTime|ChannelID|ChannelName|ImageResolution[XY]|Entry)(?: ChannelID="|'
    rb'(?: Unit="m"| BufferNo="[0-9]+")?>)([^<"]{1,200})'
)
_LEICA_NAME = re.compile(r"(.+?)(?:_(?:t|s|z|ch|RAW)[0-9]*)+\.tiff?")
_LEICA_AXES = {"1": "X", "2": "Y", "4": "T"}
_METAMORPH_NAME = re.compile(r"(?i)(.+?)(?:_w([0-9]).*?)?(?:_s[0-9]+)?(?:_t[0-9]+)?\.(?:tiff?|stk)")
_HINT = "Move this file away, and pass --pixel-size and --frame-interval."


@dataclass
class _HarmonyIndex:
    resolution_um: dict[str, float] = field(default_factory=dict)  # by axis
    channel_names: dict[str, str] = field(default_factory=dict)  # by channel number
    timestamps: dict[str, str] = field(default_factory=dict)  # in ISO 8601, by file stem


class Sidecars:
    """Reads each sidecar file once. Those in a zip archive are not read. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_harmony_index = cache(_read_harmony_index)
        self._read_leica_steps = cache(_read_leica_steps)
        self._read_metamorph_index = cache(_read_metamorph_index)

    def complete_stack(self, stack: ImageStack) -> ImageStack:
        """Return ``stack`` with the calibration and axes that a sidecar file gives it."""
        if stack.file.archive is not None:
            return stack
        directory, name = stack.file.path.parent, stack.file.path.name
        with self._lock:
            if match := _HARMONY_NAME.match(name):
                return _apply_harmony_index(stack, self._read_harmony_index(directory), match)
            if match := _LEICA_NAME.fullmatch(name):
                stack = _apply_leica_steps(stack, self._read_leica_steps(directory, match[1]))
            if "YX" in stack.axes[1:3] and (match := _METAMORPH_NAME.fullmatch(name)):
                index = self._read_metamorph_index(directory, match[1])
                stack = _apply_metamorph_index(stack, index, match[2])
        return stack


def is_sidecar(parts: Sequence[str]) -> bool:
    """Return whether the path ``parts`` is named like a file that `Sidecars` reads."""
    is_leica = parts[-1].endswith(".xml") and "MetaData" in parts[-2:-1]
    is_metamorph = parts[-1].endswith(metamorph_index.SUFFIX)
    return is_leica or is_metamorph or parts[-1] in _HARMONY_INDEX_NAMES


def _read_harmony_index(directory: Path) -> _HarmonyIndex:
    """Scan the index for the few elements that are needed, which is faster than parsing it."""
    index = _HarmonyIndex()
    paths = (directory / name for name in _HARMONY_INDEX_NAMES)
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return index
    limits.check_limit(path, path.stat().st_size, limits.MAX_DOCUMENT_BYTES, "bytes", _HINT)
    stem = channel = ""
    with (
        wrap_read_errors(path),
        path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        elements = _HARMONY_ELEMENT.findall(content)
    with wrap_read_errors(path):
        for tag, raw_value in elements:
            value = raw_value.decode()
            match tag:
                case b"URL":
                    stem = value.rpartition(".")[0]
                case b"AbsTime":
                    index.timestamps[stem] = value
                case b"ChannelID" | b"Entry":
                    channel = value
                case b"ChannelName":
                    index.channel_names.setdefault(channel, html.unescape(value))
                case _:
                    index.resolution_um.setdefault(tag.decode()[-1], float(value) * 1e6)
    return index


def _apply_harmony_index(
    stack: ImageStack, index: _HarmonyIndex, name: re.Match[str]
) -> ImageStack:
    timestamp = stack.timestamp
    if text := index.timestamps.get(name[0]):
        with wrap_read_errors(f"The index of {stack.file}"):
            time = datetime.fromisoformat(text)
            timestamp = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    channel_name = index.channel_names.get(name[1].lstrip("0"))
    return replace(
        stack,
        pixel_size=validate_pixel_size(*map(index.resolution_um.get, "XY")) or stack.pixel_size,
        channel_names=(channel_name,) if channel_name else stack.channel_names,
        timestamp=timestamp,
    )


def _read_leica_steps(directory: Path, series_name: str) -> dict[str, float]:
    """Return the steps of X and Y in µm, and of T in minutes, as far as LAS X exported them."""
    paths = (
        parent / f"{series_name}{ending}.xml"
        for ending in ("", "_Properties")
        for parent in (directory / "MetaData", directory)
    )
    steps: dict[str, float] = {}
    for path in filter(Path.is_file, paths):
        # A file of this name may be anything else, such as a TrackMate session.
        with wrap_read_errors(path), path.open("rb") as stream:
            content = stream.read(limits.MAX_SIDECAR_BYTES)
        text = content.decode("utf-16" if content[:2] == b"\xff\xfe" else "utf-8", "replace")
        for element in re.findall(r"<DimensionDescription [^<>]*>", text.replace("\ufffd", "µ")):
            attributes = dict(re.findall(r'\b(\w+)="([^"]*)"', element))
            axis = _LEICA_AXES.get(axis := attributes.get("DimID", ""), axis)
            get_factor = get_minutes_per_unit if axis == "T" else get_micrometres_per_unit
            if step := _parse_leica_step(attributes, get_factor):
                steps.setdefault(axis, step)
    return steps


def _parse_leica_step(
    attributes: dict[str, str], get_factor: Callable[[str], float | None]
) -> float | None:
    def parse_quantity(name: str) -> float:
        match = re.fullmatch(
            r"-?([0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]{1,3})?) ?(\D*)", attributes.get(name, "")
        )
        if match is None:
            return 0
        return float(match[1]) * (get_factor(match[2] or attributes.get("Unit", "")) or 0)

    # Length extends from the first element to the last, and has more digits than Voxel.
    count = attributes.get("NumberOfElements", "")
    step_count = int(count) - 1 if re.fullmatch("[0-9]{1,9}", count) else 0
    step = (step_count > 0 and parse_quantity("Length") / step_count) or parse_quantity("Voxel")
    return step if 0 < step < float("inf") else None


def _apply_leica_steps(stack: ImageStack, steps: dict[str, float]) -> ImageStack:
    return replace(
        stack,
        pixel_size=validate_pixel_size(*map(steps.get, "XY")) or stack.pixel_size,
        frame_interval=steps.get("T", stack.frame_interval),
    )


def _read_metamorph_index(directory: Path, base_name: str) -> dict[str, str]:
    path = directory / (base_name + metamorph_index.SUFFIX)
    with wrap_read_errors(path):
        return metamorph_index.read_index(path) if path.is_file() else {}


def _apply_metamorph_index(
    stack: ImageStack, index: dict[str, str], wavelength: str | None
) -> ImageStack:
    """Return ``stack`` with its first axis as depth or time, according to the ``.nd`` file."""
    if "DoZSeries" not in index or stack.axes[0] not in "QZT":
        return stack
    if "FALSE" not in (index["DoZSeries"], index.get(f"WaveDoZ{wavelength}")):
        return replace(
            stack, axes="Z" + stack.axes[1:], is_depth_explicit=True, frame_interval=None
        )
    if index.get("DoTimelapse") == "TRUE":
        return replace(stack, axes="T" + stack.axes[1:])
    return stack
