"""TrackMate's session file: spots with contours, the links between them, and filter results."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons
from shapespace.io import limits
from shapespace.io.files import InputFile, make_corrupt_file_error, wrap_read_errors
from shapespace.io.images.series import is_image
from shapespace.io.images.stack import validate_pixel_size
from shapespace.io.names import name_movie_after_file
from shapespace.io.readers.documents import read_tail, validate_file_size
from shapespace.io.readers.records import DecodedOutlines
from shapespace.io.units import get_micrometres_per_unit, get_minutes_per_unit

FILTERED_SPOT = "spot filtered out in TrackMate"
FILTERED_TRACK = "track filtered out in TrackMate"
NO_CONTOUR = "spot without a contour"
CONTOURS_HINT = (
    "In TrackMate 7 or later, detect the cells in a 2-D movie with the mask, threshold, label "
    "image, Cellpose or StarDist detector, and give the XML file that Save writes."
)

_CONTOUR_ATTRIBUTE = b"ROI_N_POINTS"
_CHUNK_BYTES = 2**20


class TrackMateSession(NamedTuple):
    """The spots of one movie and their links."""

    outlines: DecodedOutlines
    edges: np.ndarray  # (n_edges, 2): rows of linked spots
    lineage_ids: np.ndarray  # each spot's TRACK_ID, which spans divisions and merges, or -1
    crop: np.ndarray  # the analysed pixels: [[xstart, ystart], [xend, yend]], inclusive, or NaN


class _Spot(NamedTuple):
    spot_id: int
    name: str
    frame: int
    is_visible: bool


@dataclass
class _ParsedXml:
    """The contents of a file, in its units."""

    spots: list[_Spot] = field(default_factory=list)
    contours: list[np.ndarray] = field(default_factory=list)
    edges: list[tuple[int, int, int]] = field(default_factory=list)  # two spot ids, and track id
    visible_tracks: list[int] | None = None
    settings: dict[str, str] = field(default_factory=dict)

    def get_positive_setting(self, name: str, default: float) -> float:
        value = float(self.settings.get(name, 0))
        return value if 0 < value < np.inf else default


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select sessions with contours; those without only if no images could provide outlines."""
    sessions = [
        file
        for file in files
        if (file.is_single_file or file.suffix == ".xml")
        and (b"<TrackMate" in file.head or b"<Tracks nTracks" in file.head)
    ]
    if len(files) == 1 or not sessions:
        return sessions
    return list(filter(_has_contours, sessions)) or ([] if any(map(is_image, files)) else sessions)


def validate_files(files: Sequence[InputFile]) -> None:
    """Raise InputError if a file is too large, is truncated or has no contours."""
    for file in files:
        validate_file_size(file, limits.MAX_XML_BYTES)
        with wrap_read_errors(file):
            next(_iter_elements(file), None)
        if not read_tail(file, _CHUNK_BYTES).endswith((b"</TrackMate>", b"</Tracks>")):
            raise make_corrupt_file_error(file, "its last tag is missing")
        if not _has_contours(file):
            raise InputError(
                f"{file}: its spots have positions but no contours, so it contains no outlines. "
                + CONTOURS_HINT
            )


def read_session(file: InputFile) -> TrackMateSession:
    """Read one session. Spots and tracks that TrackMate's filters hide have exclusion reasons."""
    with wrap_read_errors(file):
        return _build_session(file, _parse_xml(file))


def is_placeholder_interval(minutes: float) -> bool:
    """Return whether ``minutes`` is the 1 s that TrackMate assumes for an uncalibrated movie."""
    return math.isclose(minutes, 1 / 60)


def _has_contours(file: InputFile) -> bool:
    with wrap_read_errors(file), file.open() as stream:
        previous_tail = b""
        while chunk := stream.read(_CHUNK_BYTES):
            if _CONTOUR_ATTRIBUTE in previous_tail + chunk:
                return True
            previous_tail = chunk[-len(_CONTOUR_ATTRIBUTE) :]
    return False


def _iter_elements(file: InputFile) -> Iterator[tuple[Element, list[Element]]]:
    """Yield each element and its ancestors at its end tag, then release it to bound memory."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    ancestors: list[Element] = []
    hint = "Save it again from TrackMate."
    with file.open() as stream:
        try:
            for event, element in iterparse(stream, ("start", "end"), forbid_dtd=True):
                if event == "start":
                    ancestors.append(element)
                    depth = len(ancestors)
                    limits.check_limit(file, depth, limits.MAX_NESTING, "levels of nesting", hint)
                else:
                    yield ancestors.pop(), ancestors
                    if ancestors:
                        ancestors[-1].remove(element)
        except DefusedXmlException as error:
            raise InputError(f"{file}: has a DTD, which TrackMate never writes. {hint}") from error


def _parse_xml(file: InputFile) -> _ParsedXml:
    parsed, track_ids = _ParsedXml(), []
    for element, ancestors in _iter_elements(file):
        attributes = element.attrib
        if element.tag == "Spot":
            is_visible = float(attributes.get("VISIBILITY", 1)) != 0
            name = attributes.get("name", attributes["ID"])
            frame = int(float(attributes.get("FRAME") or ancestors[-1].attrib["frame"]))
            parsed.spots.append(_Spot(int(attributes["ID"]), name, frame, is_visible))
            contour = np.array((element.text or "").split(), np.float64).reshape(-1, 2)
            centre = np.array([attributes["POSITION_X"], attributes["POSITION_Y"]], np.float64)
            parsed.contours.append(contour + centre)
        elif element.tag == "Edge":
            spot_ids = int(attributes["SPOT_SOURCE_ID"]), int(attributes["SPOT_TARGET_ID"])
            parsed.edges.append((*spot_ids, int(ancestors[-1].attrib["TRACK_ID"])))
        elif element.tag == "TrackID":
            track_ids.append(int(attributes["TRACK_ID"]))
        elif element.tag == "FilteredTracks":
            parsed.visible_tracks = track_ids
        elif element.tag in ("Model", "ImageData", "BasicSettings"):
            parsed.settings |= attributes
    return parsed


def _build_session(file: InputFile, parsed: _ParsedXml) -> TrackMateSession:
    spot_ids, names, frames, is_visible = map(np.array, zip(*parsed.spots, strict=True))
    edge_table = np.array(parsed.edges, np.int64).reshape(-1, 3)
    edges = pd.Index(spot_ids).get_indexer(pd.Index(edge_table[:, :2].ravel())).reshape(-1, 2)
    if (edges < 0).any() or (frames < 0).any():
        raise make_corrupt_file_error(file, "a link names a missing spot, or a frame is negative")
    lineage_ids = np.full(len(spot_ids), -1)
    lineage_ids[edges] = edge_table[:, 2:]
    visible_ids = lineage_ids if parsed.visible_tracks is None else [-1, *parsed.visible_tracks]

    get_setting = parsed.get_positive_setting
    pixel_size = np.array([get_setting("pixelwidth", 1.0), get_setting("pixelheight", 1.0)])
    micrometres_per_unit = get_micrometres_per_unit(parsed.settings.get("spatialunits", "")) or 0
    minutes_per_unit = get_minutes_per_unit(parsed.settings.get("timeunits", "")) or np.nan
    contours = Polygons.from_list(parsed.contours)
    movie = name_movie_after_file(file.parts)
    frame_interval = get_setting("timeinterval", np.nan) * minutes_per_unit
    notes = []
    if is_placeholder_interval(frame_interval):
        frame_interval = np.nan
        notes.append(
            f"{file.name}: its frame interval of 1 s is TrackMate's default for an uncalibrated "
            "movie, and was ignored. Give the true interval, in minutes, with --frame-interval."
        )
    columns = {
        "movie": movie,
        "frame": frames,
        "label": names,
        "source_track": pd.Series(lineage_ids, dtype="string").mask(lineage_ids < 0),
        "reason": np.select(
            [~is_visible, ~np.isin(lineage_ids, visible_ids), contours.vertex_counts == 0],
            [FILTERED_SPOT, FILTERED_TRACK, NO_CONTOUR],
            "",
        ),
        "frame_interval": frame_interval,
    }
    if size_um := validate_pixel_size(*pixel_size * micrometres_per_unit):
        pixel_width, pixel_height = size_um
        columns |= {"pixel_width": pixel_width, "pixel_height": pixel_height, "length_unit": "µm"}
    image_sizes = {}
    if "width" in parsed.settings:
        image_sizes[movie] = get_setting("width", np.nan), get_setting("height", np.nan)
    polygons = Polygons(contours.vertices / pixel_size, contours.offsets)
    outlines = DecodedOutlines.from_polygons(
        file, polygons, columns, image_sizes=image_sizes, notes=notes
    )
    crop = [
        [parsed.settings.get(axis + bound, "nan") for axis in "xy"] for bound in ("start", "end")
    ]
    return TrackMateSession(outlines, edges, lineage_ids, np.array(crop, float))
