"""Outlines that are drawn on the z planes of an image: frames of a movie, or depth."""

from dataclasses import replace

import numpy as np

from shapespace.core.errors import InputError
from shapespace.ingest.frames import has_time_axis
from shapespace.io.files import InputFile
from shapespace.io.readers.records import DecodedOutlines
from shapespace.settings import ReadOptions
from shapespace.tracking.duplicates import exclude_smaller_sections


def resolve_z_planes(
    file: InputFile, outlines: DecodedOutlines, options: ReadOptions
) -> tuple[DecodedOutlines, bool]:
    """Interpret ``outlines.z_planes`` like an image's slices; also return whether they are time.

    They are time unless the file has frames too, or ``options`` declare depth.
    """
    z_planes, detections = outlines.z_planes, outlines.detections
    if z_planes is None or (plane_count := len(np.unique(z_planes))) < 2:
        return outlines, False
    has_frames = detections.table["frame"].nunique() > 1
    declares_depth = options.z != "max" or "Z" in (options.axes or "").upper()
    is_time = not (has_frames or declares_depth)
    if is_time:
        detections = detections.assign(frame=z_planes)
        note = f"Its {plane_count} planes were read as time. If they are depth, pass --axes ZYX."
    elif options.z == "max":
        detections = exclude_smaller_sections(detections, z_planes)
        note = f"Of its {plane_count} z planes, each cell's largest was read. --z selects one."
    elif (is_selected := z_planes == options.z).any():
        detections = detections.take(is_selected)
        is_sub_pixel = np.broadcast_to(outlines.is_sub_pixel, is_selected.shape)[is_selected]
        outlines = replace(outlines, is_sub_pixel=is_sub_pixel)
        note = f"Plane {options.z} of its {plane_count} z planes was read."
    else:
        raise InputError(
            f"{file}: has no outline in z plane {options.z}. "
            f"Set --z to an index from {z_planes.min()} to {z_planes.max()}."
        )
    notes = (
        () if is_time and (options.stills or has_time_axis(options)) else (f"{file.name}: {note}",)
    )
    return replace(
        outlines, detections=detections, z_planes=None, notes=outlines.notes + notes
    ), is_time
