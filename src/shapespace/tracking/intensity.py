"""Per-cell intensity: mean, total, and the ratio of edge to centre."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from shapespace.core.kernels import as_kernel_input, kernel
from shapespace.core.parallel import map_tasks
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.tracking.detections import Detections

STATISTICS = ("mean", "total", "edge_ratio")
EDGE_DEPTH_FRACTION = 0.25  # of the depth of the cell's innermost pixel

type FrameKey = tuple[str, int]  # movie and frame


def measure_intensities(
    detections: Detections,
    read_channels: Callable[[str, int], Sequence[np.ndarray]],
    frame_keys: Sequence[FrameKey],
    *,
    close_files: Callable[[], object] = lambda: None,
) -> Detections:
    """Add the columns ``intensity_<statistic>_<channel index>``; NaN outside ``frame_keys``.

    ``read_channels(movie, frame)`` is called once per frame key, from several threads.
    ``close_files()`` is called after each movie, while no frame is being read.
    """
    table = detections.table
    rows_by_frame = table.groupby(["movie", "frame"]).indices
    aspect_ratios = (table["pixel_height"] / table["pixel_width"]).to_numpy()

    def measure_frame(key: FrameKey) -> np.ndarray:
        rows = rows_by_frame[key]
        polygons = detections.polygons.take(rows)
        return compute_intensities(polygons, read_channels(*key), aspect_ratios[rows[0]])

    keys_by_movie = [list(keys) for _, keys in groupby(sorted(frame_keys), key=lambda key: key[0])]
    still_keys = [keys[0] for keys in keys_by_movie if len(keys) == 1]
    columns: dict[str, np.ndarray] = {}
    for batch in filter(None, [still_keys, *(keys for keys in keys_by_movie if len(keys) > 1)]):
        results = map_tasks(measure_frame, batch, step="Measuring intensities")
        for key, values in zip(batch, results, strict=True):
            for channel_index, statistic_index in np.ndindex(values.shape[1:]):
                name = f"intensity_{STATISTICS[statistic_index]}_{channel_index}"
                if name not in columns:
                    columns[name] = np.full(len(detections), np.nan)
                columns[name][rows_by_frame[key]] = values[:, channel_index, statistic_index]
        close_files()
    return detections.assign(**columns)


def compute_intensities(
    polygons: Polygons, planes: Sequence[np.ndarray], aspect_ratio: float = 1
) -> np.ndarray:
    """Return ``STATISTICS`` for each polygon and plane, shape (n_polygons, n_planes, 3).

    A pixel is included if its centre lies inside the polygon. Its depth is the chamfer distance
    to the nearest pixel outside; ``aspect_ratio`` is the pixel height over the pixel width. The
    edge is the outermost pixels and all within ``EDGE_DEPTH_FRACTION`` of the maximum depth, and
    the centre is the remainder. The ratio of their means is NaN if the centre is empty or its
    mean is not positive.
    """
    bounds = measure_polygons(polygons)
    height, width = planes[0].shape
    boxes = np.column_stack([bounds.left, bounds.top, bounds.right, bounds.bottom])
    boxes = np.ceil(np.nan_to_num(boxes)).clip(0, [width, height, width, height])
    # Per polygon: the pixel count and each plane's sum, for the edge and for the centre.
    sums = np.zeros((len(polygons), 1 + len(planes), 2))
    pixels = as_kernel_input(np.array(planes, np.float32), np.float32)
    _sum_edge_and_centre(
        *polygons.kernel_arrays, as_kernel_input(boxes, np.int64), pixels, float(aspect_ratio), sums
    )
    counts, totals = sums[:, :1], sums[:, 1:]
    with np.errstate(divide="ignore", invalid="ignore"):
        edge_mean, centre_mean = np.moveaxis(totals / counts, -1, 0)
        total = np.where(counts.sum(-1) > 0, totals.sum(-1), np.nan)
        edge_ratio = np.where(centre_mean > 0, edge_mean / centre_mean, np.nan)
        return np.stack([total / counts.sum(-1), total, edge_ratio], axis=-1)


@kernel
def _sum_edge_and_centre(
    vertices: np.ndarray,
    offsets: np.ndarray,
    boxes: np.ndarray,
    pixels: np.ndarray,
    aspect_ratio: float,
    sums: np.ndarray,
) -> None:
    diagonal = (1 + aspect_ratio * aspect_ratio) ** 0.5
    for row in range(len(boxes)):
        left, top = boxes[row, 0], boxes[row, 1]
        width, height = boxes[row, 2] - left, boxes[row, 3] - top
        if width <= 0 or height <= 0:
            continue
        depth = np.zeros((height + 2, width + 2))  # with a margin of one pixel
        start, stop = offsets[row], offsets[row + 1]
        # Scanline fill: count the crossings of each pixel row; an odd running count is inside.
        for index in range(start, stop):
            previous = stop - 1 if index == start else index - 1
            x0, y0 = vertices[previous, 0], vertices[previous, 1]
            x1, y1 = vertices[index, 0], vertices[index, 1]
            first_y = max(np.ceil(min(y0, y1)), top)
            for y in range(int(first_y), int(min(np.ceil(max(y0, y1)), top + height))):
                crossing = np.ceil(x0 + (y - y0) * (x1 - x0) / (y1 - y0)) - left
                depth[y - top + 1, int(min(max(crossing, 0), width)) + 1] += 1
        # The forward and backward passes of the chamfer distance transform.
        for y in range(1, height + 1):
            crossing_count = 0
            depth[y, width + 1] = 0
            for x in range(1, width + 1):
                crossing_count += int(depth[y, x])
                oblique = min(depth[y - 1, x - 1], depth[y - 1, x + 1]) + diagonal
                nearest = min(min(depth[y, x - 1] + 1, depth[y - 1, x] + aspect_ratio), oblique)
                depth[y, x] = nearest if crossing_count % 2 else 0.0
        max_depth = 0.0
        for y in range(height, 0, -1):
            for x in range(width, 0, -1):
                oblique = min(depth[y + 1, x - 1], depth[y + 1, x + 1]) + diagonal
                nearest = min(min(depth[y, x + 1] + 1, depth[y + 1, x] + aspect_ratio), oblique)
                depth[y, x] = min(depth[y, x], nearest)
                max_depth = max(max_depth, depth[y, x])
        edge_depth = max(EDGE_DEPTH_FRACTION * max_depth, max(aspect_ratio, 1.0))
        for y in range(height):
            for x in range(width):
                if depth[y + 1, x + 1] > 0:
                    zone = 1 if depth[y + 1, x + 1] > edge_depth else 0
                    sums[row, 0, zone] += 1
                    for plane in range(len(pixels)):
                        sums[row, plane + 1, zone] += pixels[plane, top + y, left + x]
