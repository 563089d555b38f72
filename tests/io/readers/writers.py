"""Writers of small files in the formats of other programs."""

import json

import h5py
import numpy as np
import tifffile
from scipy.io import savemat

from tests.io.cases import make_chiral_outline, rasterize_outline


def make_square(x, y, side=10.3):
    return np.array([[0, 0], [side, 0.4], [side, side], [0.2, side]]) + np.array([x, y])


def write_json(path, content):
    path.write_text(json.dumps(content), encoding="utf-8")
    return path


def make_feature(*polygons, **properties):
    """Return a GeoJSON feature. Each of ``polygons`` is a list of rings."""
    rings = [[np.vstack([ring, ring[:1]]).tolist() for ring in polygon] for polygon in polygons]
    kind, coordinates = ("Polygon", rings[0]) if len(polygons) == 1 else ("MultiPolygon", rings)
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_geojson(path, *features):
    return write_json(path, {"type": "FeatureCollection", "features": features})


def write_coco(path, *segmentations, shape=(40, 90)):
    annotations = [
        {"id": row, "image_id": 4, "category_id": 2, "iscrowd": 0, "segmentation": segmentation}
        for row, segmentation in enumerate(segmentations)
    ]
    image = {"id": 4, "file_name": "a.png", "height": shape[0], "width": shape[1]}
    categories = [{"id": 2, "name": "HeLa"}]
    return write_json(
        path, {"images": [image], "annotations": annotations, "categories": categories}
    )


def encode_run_lengths(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
    return {"counts": np.diff(edges, prepend=0).tolist(), "size": list(mask.shape)}


def write_trackmate(path, spots, tracks=(), visible_tracks=(), pixel_size=0.5):
    """Write ``spots`` of (frame, outline in pixels); a track is a list of spot index pairs."""
    text = '<?xml version="1.0"?><TrackMate><Model spatialunits="micron" timeunits="sec"><AllSpots>'
    for index, (frame, outline) in enumerate(spots):
        x, y = centre = outline.mean(axis=0) * pixel_size
        contour = " ".join(map(str, (outline * pixel_size - centre).ravel()))
        text += (
            f'<SpotsInFrame><Spot ID="{index}" FRAME="{frame}" POSITION_X="{x}" POSITION_Y="{y}" '
            f'ROI_N_POINTS="{len(outline)}">{contour}</Spot></SpotsInFrame>'
        )
    text += "</AllSpots><AllTracks>"
    for index, links in enumerate(tracks):
        edges = "".join(f'<Edge SPOT_SOURCE_ID="{a}" SPOT_TARGET_ID="{b}"/>' for a, b in links)
        text += f'<Track TRACK_ID="{index}">{edges}</Track>'
    text += "</AllTracks><FilteredTracks>" + "".join(
        f'<TrackID TRACK_ID="{n}"/>' for n in visible_tracks
    )
    text += (
        f'</FilteredTracks></Model><Settings><ImageData width="90" height="40" timeinterval="30" '
        f'pixelwidth="{pixel_size}" pixelheight="{pixel_size}"/></Settings></TrackMate>'
    )
    path.write_text(text, encoding="utf-8")
    return path


def write_seg(path, masks, **extra_fields):
    np.save(
        path, {"masks": masks, "flows": [np.zeros(3)], "diameter": np.float64(30), **extra_fields}
    )
    return path


def write_cellpose_text(path, *outlines):
    path.write_text("".join(",".join(map(str, np.ravel(outline))) + "\n" for outline in outlines))
    return path


def write_points(path, outline):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = (f"{index}\t{x}\t{y}\n" for index, (x, y) in enumerate(outline, start=1))
    path.write_text(" \tX\tY\n" + "".join(rows))
    return path


def write_mat(path, version, **variables):
    """Write variables: lists are cell arrays, dicts structs, and tuples struct arrays."""
    if version == "7":
        savemat(
            path, {k: _convert_to_v7(value) for k, value in variables.items()}, do_compression=True
        )
        return path
    with h5py.File(path, "w", userblock_size=512) as root:
        root.create_group("#refs#")
        for name, value in variables.items():
            _write_v73_node(root, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def _convert_to_v7(value):
    if isinstance(value, dict):
        return {name: _convert_to_v7(item) for name, item in value.items()}
    if isinstance(value, tuple):
        array = np.empty((1, len(value)), [(name, object) for name in value[0]])
        for index, item in enumerate(value):
            array[0, index] = tuple(map(_convert_to_v7, item.values()))
        return array
    if isinstance(value, list):
        array = np.empty((1, len(value)), object)
        for index, item in enumerate(value):
            array[0, index] = _convert_to_v7(item)
        return array
    return value


def _write_v73_node(group, name, value):
    def write_references(parent, key, items):
        store = group.file["#refs#"]
        names = [store.create_group(str(len(store))) for _ in items]
        data = [
            [_write_v73_node(container, "item", item).ref]
            for container, item in zip(names, items, strict=True)
        ]
        return parent.create_dataset(key, data=data, dtype=h5py.ref_dtype)

    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for key, item in value.items():
            _write_v73_node(node, key, item)
    elif isinstance(value, tuple):
        node, kind = group.create_group(name), "struct"
        for key in value[0]:
            write_references(node, key, [item[key] for item in value])
    elif isinstance(value, str):
        codes = np.array([list(map(ord, value))], np.uint16)
        node, kind = group.create_dataset(name, data=codes.T), "char"
    elif isinstance(value, list) and value:
        node, kind = write_references(group, name, value), "cell"
    elif not np.size(value):
        node, kind = group.create_dataset(name, data=np.zeros(2, np.uint64)), "double"
        node.attrs["MATLAB_empty"] = np.uint8(1)
    else:
        data = np.ascontiguousarray(np.atleast_2d(value).T * 1.0)
        if np.iscomplexobj(data):
            data = data.view([("real", float), ("imag", float)])
        node, kind = group.create_dataset(name, data=data), "double"
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def to_matlab_contour(outline):
    """Return one-based (row, column) vertices, with the first one repeated at the end."""
    return np.vstack([outline, outline[:1]])[:, ::-1] + 1


CELL = make_chiral_outline()
MASK = rasterize_outline(CELL)


def write_text_with_mask(path, text, mask_name):
    tifffile.imwrite(path.with_name(mask_name), MASK * 7)
    path.write_text(text)
    return path


def write_mat_track(directory, version):
    track = {"Stack_number": 1, "Contours": [to_matlab_contour(CELL)]}
    return write_mat(directory / "BigCellDataStruct.mat", version, BigCellDataStruct=track)


# Each function writes CELL to a directory and returns the path of the file.
FORMAT_WRITERS = {
    "trackmate xml": lambda directory: write_trackmate(directory / "a.xml", [(0, CELL)]),
    "trackmate table": lambda directory: write_text_with_mask(
        directory / "spots.csv",
        "ID,TRACK_ID,POSITION_X,POSITION_Y,FRAME\n6,0,50.2,19.1,0\n",
        "a.tif",
    ),
    "ctc": lambda directory: write_text_with_mask(
        directory / "res_track.txt", "7 0 0 0\n", "mask000.tif"
    ),
    "cellpose seg": lambda directory: write_seg(directory / "a_seg.npy", MASK),
    "cellpose text": lambda directory: write_cellpose_text(directory / "a_cp_outlines.txt", CELL),
    "geojson": lambda directory: write_geojson(directory / "a.geojson", make_feature([CELL + 0.5])),
    "coco": lambda directory: write_coco(directory / "a.json", [(CELL + 0.5).ravel().tolist()]),
    "coco runs": lambda directory: write_coco(directory / "a.json", encode_run_lengths(MASK)),
    "points": lambda directory: write_json(
        directory / "a.json", {"points": [{"x": x, "y": y} for x, y in CELL]}
    ),
    "bare points": lambda directory: write_json(directory / "a.json", CELL.tolist()),
    "point directories": lambda directory: write_points(directory / "cell1" / "1.txt", CELL + 0.5),
    "mat 7": lambda directory: write_mat_track(directory, "7"),
    "mat 7.3": lambda directory: write_mat_track(directory, "7.3"),
}
