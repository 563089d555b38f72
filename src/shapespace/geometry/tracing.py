"""Tracing of label images: contour following, smoothing, and one outline per label."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shapespace.core.kernels import kernel
from shapespace.geometry.polygons import Polygons

MAX_STRAY_FRACTION = 0.02  # detached components with a larger total area may be a tail
MAX_BRIDGE_LENGTH = 5.0  # px, between the centres of the nearest pixels of two components
MIN_SISTER_AREA_RATIO = 0.4  # area of the smaller sister cell over that of the larger

# Tuned on rasterized cells with known outlines; benchmarks/tracing.py measures the error.
_BLUR_SIGMA = 2.2  # in vertices, which are 0.7 or 1 px apart
_CURVATURE_SIGMA = 1.2
_CURVATURE_THRESHOLD = 0.13  # px by which a second blur moves a vertex: a radius of about 4 px
_SHARPENING = 0.3
_FILTER_RADIUS = 10  # vertices


class Contours(NamedTuple):
    """Closed boundaries of 8-connected components, in raster-scan order."""

    polygons: Polygons  # midpoints of the pixel sides, as in marching squares
    label: np.ndarray
    pixel_count: np.ndarray  # enclosed pixels; negative for a hole
    on_border: np.ndarray
    touching: np.ndarray  # has a pixel side in common with another label


class TracedObjects(NamedTuple):
    """The objects of a label image, sorted by label. Each array has shape (n_objects,)."""

    polygons: Polygons
    label: np.ndarray
    pixel_count: np.ndarray  # inside the outline, including holes
    hole_fraction: np.ndarray
    stray_fraction: np.ndarray  # fraction of the label's area that is outside the outline
    on_border: np.ndarray
    touching: np.ndarray

    @classmethod
    def concat(cls, batches: Iterable[TracedObjects]) -> TracedObjects:
        """Concatenate one or more ``batches``. An iterator is consumed lazily."""
        attributes = []

        def iterate_polygons() -> Iterator[Polygons]:
            for batch in batches:
                attributes.append(batch[1:])
                yield batch.polygons

        polygons = Polygons.concat(iterate_polygons())
        return cls(polygons, *map(np.concatenate, zip(*attributes, strict=True)))

    @property
    def is_fragmented(self) -> np.ndarray:
        """A boolean mask of the objects whose ``stray_fraction`` exceeds `MAX_STRAY_FRACTION`."""
        return self.stray_fraction > MAX_STRAY_FRACTION

    def take(self, rows: np.ndarray) -> TracedObjects:
        """Return the objects selected by an index array or a boolean mask."""
        return TracedObjects(self.polygons.take(rows), *(column[rows] for column in self[1:]))


def trace_objects(labels: np.ndarray, *, split_sisters: bool = False) -> TracedObjects:
    """Return a smoothed outline of the largest component of each label in the image ``labels``.

    If the other components exceed `MAX_STRAY_FRACTION`, those within `MAX_BRIDGE_LENGTH` are
    connected to it. With ``split_sisters``, a label whose components are distant and similar in
    area gives one object per component: some trackers give both daughters the mother's label.
    """
    contours = trace_contours(labels)
    outer = np.flatnonzero(contours.pixel_count > 0)
    outer = outer[np.lexsort((-contours.pixel_count[outer], contours.label[outer]))]
    label_values, first_indices = np.unique(contours.label[outer], return_index=True)
    largest, object_indices = outer[first_indices], np.searchsorted(label_values, contours.label)
    pixel_count, object_count = contours.pixel_count[largest], len(label_values)
    enclosed_area = np.bincount(object_indices, np.maximum(contours.pixel_count, 0), object_count)
    hole_area = np.bincount(object_indices, np.maximum(-contours.pixel_count, 0), object_count)
    objects = TracedObjects(
        polygons=smooth_contours(contours.polygons.take(largest)),
        label=label_values,
        pixel_count=pixel_count,
        hole_fraction=hole_area / enclosed_area,
        stray_fraction=(enclosed_area - pixel_count) / (enclosed_area - hole_area),
        on_border=contours.on_border[largest],
        touching=contours.touching[largest],
    )
    if not objects.is_fragmented.any():
        return objects
    repaired = [
        _trace_fragmented_label(labels, contours, label, split_sisters)
        for label in label_values[objects.is_fragmented]
    ]
    objects = TracedObjects.concat([objects.take(~objects.is_fragmented), *repaired])
    return objects.take(np.argsort(objects.label, kind="stable"))


def _trace_fragmented_label(
    labels: np.ndarray, contours: Contours, label: int, split_sisters: bool
) -> TracedObjects:
    """Trace one ``label`` that has large detached components."""
    from scipy import ndimage

    has_label = contours.label == label
    polygons = contours.polygons.take(has_label)
    vertices = polygons.vertices
    origin = np.ceil(vertices.min(axis=0)).astype(int)
    right, bottom = np.ceil(vertices.max(axis=0)).astype(int)
    mask = labels[origin[1] : bottom, origin[0] : right] == label
    filled_mask = ndimage.binary_fill_holes(mask)
    components = ndimage.label(filled_mask, np.ones((3, 3)))[0]
    areas = np.bincount(components.ravel())
    areas[0] = 0
    large_components = np.flatnonzero(areas >= MIN_SISTER_AREA_RATIO * areas.max())
    object_masks = [_bridge_components(components, components == areas.argmax())]
    if (
        split_sisters
        and (filled_mask & ~object_masks[0]).sum() >= MIN_SISTER_AREA_RATIO * areas.max()
        and areas[large_components].sum() >= (1 - MAX_STRAY_FRACTION) * areas.sum()
    ):
        object_masks = [components == component for component in large_components]
    stray_fraction = (mask & ~np.any(object_masks, axis=0)).sum() / mask.sum()
    # A contour starts on the top side of one of its pixels, which identifies its object.
    x, y = (np.ceil(vertices[polygons.offsets[:-1]]).astype(int) - origin).T
    objects = []
    for object_mask in object_masks:
        object_contours = trace_contours(object_mask)
        outline = smooth_contours(object_contours.polygons.take(slice(1))).translate(origin[None])
        contour_indices = np.flatnonzero(has_label)[object_mask[y, x]]
        attributes = (
            label,
            object_contours.pixel_count[0],
            (object_mask & filled_mask & ~mask).sum() / object_contours.pixel_count[0],
            stray_fraction,
            contours.on_border[contour_indices].any(),
            contours.touching[contour_indices].any(),
        )
        objects.append(TracedObjects(outline, *(np.array([value]) for value in attributes)))
    return TracedObjects.concat(objects)


def _bridge_components(components: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Repeatedly connect to ``mask``, by a line, each component within `MAX_BRIDGE_LENGTH`."""
    from scipy import ndimage

    line_samples = 2 * int(MAX_BRIDGE_LENGTH) + 1
    while True:
        distance, nearest = ndimage.distance_transform_edt(~mask, return_indices=True)
        candidates = np.flatnonzero((components > 0) & ~mask & (distance <= MAX_BRIDGE_LENGTH))
        if not len(candidates):
            return mask
        candidates = candidates[np.argsort(distance.flat[candidates], kind="stable")]
        bridged_components, closest = np.unique(components.flat[candidates], return_index=True)
        y, x = np.unravel_index(candidates[closest], mask.shape)
        lines = np.linspace((y, x), nearest[:, y, x], line_samples).round().astype(int)
        mask = mask | np.isin(components, bridged_components)
        mask[lines[:, 0], lines[:, 1]] = True


def trace_contours(labels: np.ndarray) -> Contours:
    """Trace all boundaries in a 2-D image of labels from 1 to 2³¹ − 1 on a background of 0."""
    padded = np.zeros((labels.shape[0] + 2, labels.shape[1] + 2), np.int32)
    padded[1:-1, 1:-1] = labels
    image, width = padded.ravel(), padded.shape[1]
    # Every contour includes the top side of a pixel, and a side belongs to at most two contours.
    starts = np.flatnonzero(image[width:] != image[:-width]) + width
    max_vertex_count = 2 * (len(starts) + np.count_nonzero(image[1:] != image[:-1]))
    xy, attributes = np.empty((max_vertex_count, 2)), np.empty((len(starts), 5), np.int64)
    visited = np.zeros(len(image), np.uint8)
    contour_count = _follow_contours(image, width, starts, visited, xy, attributes)
    vertex_counts, label, pixel_count, on_border, touching = attributes[:contour_count].T
    polygons = Polygons.from_counts(xy[: vertex_counts.sum()], vertex_counts)
    return Contours(polygons, label, pixel_count, on_border > 0, touching > 0)


@kernel
def _follow_contours(
    image: np.ndarray,
    width: int,
    starts: np.ndarray,
    visited: np.ndarray,
    xy: np.ndarray,
    attributes: np.ndarray,
) -> int:
    """Follow pixel sides with the label on the right, and return the number of contours.

    ``image`` is padded and flattened. Vertices are written to ``xy``, and one row per contour to
    ``attributes``: its vertex count, then the array fields of `Contours`.
    """
    height = len(image) // width
    contour_count = vertex_count = 0
    for index in range(len(starts)):
        start = starts[index]
        label = image[start]
        if label == 0 or visited[start]:
            continue
        x, y, dx, dy = start % width, start // width, 1, 0
        first_vertex, pixel_count, on_border, touching = vertex_count, 0, 0, 0
        while True:
            pixel, forward, outward = y * width + x, dy * width + dx, dy - dx * width
            xy[vertex_count, 0], xy[vertex_count, 1] = x - 1 + dy / 2, y - 1 - dx / 2
            vertex_count += 1
            if dx == 1:
                visited[pixel] = 1
                pixel_count -= y
            elif dx == -1:
                pixel_count += y + 1
            if image[pixel + outward] != 0:
                touching = 1
            if x == 1 or y == 1 or x == width - 2 or y == height - 2:
                on_border = 1
            if image[pixel + forward + outward] == label:
                x, y, dx, dy = x + dx + dy, y + dy - dx, dy, -dx
            elif image[pixel + forward] == label:
                x, y = x + dx, y + dy
            else:
                dx, dy = -dy, dx
            if dx == 1 and y * width + x == start:
                break
        attributes[contour_count, 0] = vertex_count - first_vertex
        attributes[contour_count, 1] = label
        attributes[contour_count, 2] = pixel_count
        attributes[contour_count, 3] = on_border
        attributes[contour_count, 4] = touching
        contour_count += 1
    return contour_count


def _compute_gaussian_weights(sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized weights of a Gaussian blur applied once, and applied twice."""
    taps = np.arange(-_FILTER_RADIUS, _FILTER_RADIUS + 1)
    once, twice = np.exp(-0.5 * (taps / sigma) ** 2), np.exp(-0.25 * (taps / sigma) ** 2)
    return once / once.sum(), twice / twice.sum()


# With G the Gaussian blur, the filter 2G − G² preserves the radius of a circle, which G shrinks.
_BLUR_WEIGHTS = np.dot([2, -1], _compute_gaussian_weights(_BLUR_SIGMA))
_CURVATURE_WEIGHTS = np.dot([1, -1], _compute_gaussian_weights(_CURVATURE_SIGMA))


def smooth_contours(contours: Polygons) -> Polygons:
    """Remove the pixel staircase from marching squares ``contours``, preserving vertex counts.

    Where curvature is low, steps are artefacts of the grid, and a vertex moves towards its blurred
    position. Where curvature is high, the vertex moves slightly in the opposite direction, which
    partly restores tips that rasterization truncated. Outlines therefore do not shrink.
    """
    smoothed = np.empty(contours.vertices.shape)
    padded = np.empty(2 * (contours.vertex_counts.max(initial=0) + 2 * _FILTER_RADIUS))
    blurred, curvature = np.empty((2, len(padded)))
    _smooth_vertices(*contours.kernel_arrays, padded, blurred, curvature, smoothed)
    return Polygons(smoothed, contours.offsets)


@kernel
def _smooth_vertices(
    xy: np.ndarray,
    offsets: np.ndarray,
    padded: np.ndarray,
    blurred: np.ndarray,
    curvature: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out``. ``padded``, ``blurred`` and ``curvature`` are interleaved x, y buffers."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        count = stop - start
        vertex = start + (-_FILTER_RADIUS) % count
        for j in range(count + 2 * _FILTER_RADIUS):
            padded[2 * j], padded[2 * j + 1] = xy[vertex, 0], xy[vertex, 1]
            blurred[2 * j] = blurred[2 * j + 1] = curvature[2 * j] = curvature[2 * j + 1] = 0.0
            vertex = start if vertex == stop - 1 else vertex + 1
        for tap in range(2 * _FILTER_RADIUS + 1):
            shifted = padded[2 * tap :]
            blur_weight, curvature_weight = _BLUR_WEIGHTS[tap], _CURVATURE_WEIGHTS[tap]
            for j in range(2 * count):
                blurred[j] += blur_weight * shifted[j]
                curvature[j] += curvature_weight * shifted[j]
        for j in range(count):
            x, y = xy[start + j, 0], xy[start + j, 1]
            cx, cy = curvature[2 * j], curvature[2 * j + 1]
            sharpness = (cx * cx + cy * cy) / _CURVATURE_THRESHOLD**2
            weight = (1 + _SHARPENING) / (1 + sharpness * sharpness) - _SHARPENING
            out[start + j, 0] = x + weight * (blurred[2 * j] - x)
            out[start + j, 1] = y + weight * (blurred[2 * j + 1] - y)
