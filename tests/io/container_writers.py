"""Writers of array containers, JPEG and video, each following its format's specification."""

import gzip
import json

import cv2
import numpy as np
import pytest
import zarr
from PIL import Image

from tests.io.cases import make_camera_image
from tests.io.readers.writers import FORMAT_WRITERS, MASK

AXIS_TYPES = {"t": "time", "c": "channel"}


def create_ome_group(path, version, **attributes):
    if version == "0.5":
        attributes = {"ome": {"version": version, **attributes}}
    zarr_format = {"0.4": 2, "0.5": 3}[version]
    return zarr.create_group(path, zarr_format=zarr_format, attributes=attributes)


def write_ome_zarr(path, pixels, axes, version, scales=None, labels=None):
    """Write two resolutions. ``scales`` has a scale and unit by axis; ``labels`` arrays by name."""
    scales = scales or {}
    scale = [scales.get(axis, [1.0])[0] for axis in axes]
    multiscale = {
        "axes": [
            {"name": axis, "type": AXIS_TYPES.get(axis, "space")}
            | ({"unit": scales[axis][1]} if axis in scales else {})
            for axis in axes
        ],
        "datasets": [
            {"path": name, "coordinateTransformations": [{"type": "scale", "scale": factors}]}
            for name, factors in [("0", scale), ("1", [*scale[:-2], 2 * scale[-2], 2 * scale[-1]])]
        ],
    }
    group = create_ome_group(path, version, multiscales=[multiscale])
    for name, level in ("0", pixels), ("1", pixels[..., ::2, ::2]):
        group.create_array(name, data=level, chunks=(*[2] * (pixels.ndim - 2), *level.shape[-2:]))
    if labels:
        create_ome_group(path / "labels", version, labels=list(labels))
        for name, label_pixels in labels.items():
            write_ome_zarr(path / "labels" / name, label_pixels, axes, version)
    return path


def write_ilastik(path, pixels, axes, scales=None):
    h5py, scales = pytest.importorskip("h5py"), scales or {}
    tags = [{"key": axis, "typeFlags": 2, "resolution": scales.get(axis, [0])[0]} for axis in axes]
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("exported_data", data=pixels, compression="gzip")
        dataset.attrs["axistags"] = json.dumps({"axes": tags})
        dataset.attrs["axis_units"] = json.dumps({axis: scales[axis][1] for axis in scales})
    return path


def write_video(path, frames):
    codec = cv2.VideoWriter_fourcc(*{".avi": "MJPG", ".mp4": "mp4v"}[path.suffix])
    writer = cv2.VideoWriter(str(path), codec, 7, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(
            cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR if frame.ndim == 2 else cv2.COLOR_RGB2BGR)
        )
    writer.release()
    return path


def write_numpy(path, pixels):
    (np.save if path.suffix == ".npy" else np.savez_compressed)(path, pixels)
    return path


def write_jpeg(path, pixels):
    Image.fromarray(pixels).save(path, quality=90, dpi=(254, 254))
    return path


def write_gzipped_geojson(directory):
    source = FORMAT_WRITERS["geojson"](directory)
    (path := directory / "a.geojson.gz").write_bytes(gzip.compress(source.read_bytes()))
    source.unlink()
    return path


def write_napari_shapes(path, shapes):
    """Write (shape type, vertices in napari's axis order) as ``napari_write_shapes`` does."""
    axes = [f"axis-{axis}" for axis in range(np.shape(shapes[0][1])[1])]
    rows = [["index", "shape-type", "vertex-index", *axes]] + [
        [index, shape_type, vertex_index, *map(float, vertex)]
        for index, (shape_type, vertices) in enumerate(shapes)
        for vertex_index, vertex in enumerate(vertices)
    ]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


RAW_IMAGE = (make_camera_image() // 3).astype(np.uint8)

# Each function writes MASK, or its outline, to a directory and returns the path of the file.
MASK_WRITERS = {
    "npy": lambda directory: write_numpy(directory / "a.npy", MASK),
    "fortran npy": lambda directory: write_numpy(directory / "a_seg.npy", MASK.T.copy().T),
    "npz": lambda directory: write_numpy(directory / "a.npz", MASK[None]),
    "ilastik": lambda directory: write_ilastik(directory / "a.h5", MASK.T[..., None], "xyc"),
    "gzipped geojson": write_gzipped_geojson,
}
CONTAINER_WRITERS = MASK_WRITERS | {
    "jpeg": lambda directory: write_jpeg(directory / "a.jpg", RAW_IMAGE),
    "avi": lambda directory: write_video(directory / "a.avi", [RAW_IMAGE]),
    "mp4": lambda directory: write_video(directory / "a.mp4", [RAW_IMAGE]),
}
