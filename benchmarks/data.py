"""Real cells for benchmarks, in any number."""

from functools import cache
from pathlib import Path

import numpy as np

from shapespace.core.parallel import run_tasks, split_range
from shapespace.geometry.nodes import resample_polygons
from shapespace.geometry.polygons import Polygons
from shapespace.ingest.inputs import read_outlines
from shapespace.outlines.outlines import Outlines

ROI_SET = Path(__file__).resolve().parents[2] / "shared" / "data" / "mdamb231" / "RoiSet.zip"
_WAVES = 3
_STRAIN = 0.12  # the SD of each wave's steepest slope, and of the overall stretch


def load_real_cells(count: int, seed: int = 0) -> Outlines:
    """Return distinct outlines: the MDA-MB-231 cells, then smooth deformations of them."""
    real = _read_distinct_cells()
    if count <= len(real):
        return real[:count]
    nodes = np.empty((count, real.nodes.shape[1]), np.complex64)
    nodes[: len(real)] = real.nodes
    deform_nodes(real.nodes, count - len(real), seed, out=nodes[len(real) :])
    return Outlines.from_nodes(nodes)


def deform_nodes(
    nodes: np.ndarray, count: int, seed: int = 0, *, out: np.ndarray | None = None
) -> np.ndarray:
    """Return ``count`` resampled deformations of the rows of ``nodes``, taken in turn.

    The plane is stretched, then sheared by a few long waves. Each step can be undone, so an
    outline does not come to cross itself. A smaller count gives the first rows of a larger one.
    """
    out = np.empty((count, nodes.shape[1]), np.complex64) if out is None else out

    def deform_chunk(rows: slice) -> None:
        shapes = nodes[np.arange(rows.start, rows.stop) % len(nodes)]
        rng = np.random.default_rng([seed, rows.start])
        draws = rng.standard_normal((len(shapes), _WAVES + 1, 4, 1), np.float32)
        stretch, *waves = draws.transpose(1, 2, 0, 3)
        shapes += _STRAIN * np.tanh(stretch[0]) * shapes.conj()
        shapes += 1j * _STRAIN * np.tanh(stretch[1]) * shapes.conj()
        for angle, phase, strength, length in waves:
            direction = np.exp(10j * angle)
            wavenumber = 14 * np.exp(0.3 * length)  # a wave about as long as a thin cell
            projection = (shapes * direction.conj()).real
            shift = _STRAIN * strength / wavenumber * np.sin(wavenumber * projection + 10 * phase)
            shapes += 1j * direction * shift
        counts = np.full(len(shapes), shapes.shape[1])
        out[rows] = resample_polygons(Polygons.from_counts(shapes.view(np.float32), counts))

    run_tasks(deform_chunk, split_range(count, 256))
    return out


@cache
def _read_distinct_cells() -> Outlines:
    outlines = read_outlines(ROI_SET)
    # A cell that was copied from frame to frame has the same size to the last digits.
    return outlines[~outlines.table[["area", "perimeter"]].round(6).duplicated()]
