"""The definition of the elastic distance, and its float64 reference implementation.

Each point of an outline has a six-element *descriptor*: its position, its tangent, and its signed
distance from a short and from a long chord. One shape of a pair is the *template*, with
`STEP_COUNT` equally spaced points. The other, the *query*, is shifted and rotated onto it, then
matched by dynamic time warping, where repeating or skipping a point has a penalty. The distance is
the minimum mean Euclidean distance between the descriptors of matched points.
"""

import numpy as np
from scipy import fft

from shapespace.geometry.nodes import N_NODES, compute_node_perimeters, mirror_nodes

STEP_COUNT = 64
SHIFT_COUNT = 2 * STEP_COUNT  # start points evaluated for the query
BAND_RADIUS = 3  # maximum offset between query and template, in steps
CANDIDATE_COUNT = 3  # rigid alignments that are warped, for each reflection of the query
DESCRIPTOR_LENGTH = 6  # the first two pairs of elements rotate with the shape
HARMONIC_COUNT = 64
# A shift next to a correlation peak gives nearly the same alignment, so all peaks rank higher.
OFF_PEAK_FACTOR = 1e-6
# Symmetric shapes correlate equally at several shifts. Each successive shift is reduced by this
# fraction, so that rounding errors do not break the tie.
TIE_BREAK_SLOPE = 4e-6

# Tuned on the even-numbered silhouette classes, as were BAND_RADIUS and CANDIDATE_COUNT.
WARP_PENALTY = 0.042
_POSITION_WEIGHT, _TANGENT_WEIGHT = 0.1, 0.083
_CHORD_WEIGHTS = {12: 0.075, 72: 0.0375}  # keyed by the number of nodes on each side of the point
_SMOOTHING_SIGMA = 6  # nodes

_FREQUENCIES = fft.fftfreq(N_NODES, 1 / N_NODES)
_LOW_PASS = np.exp(-0.5 * (2 * np.pi * _FREQUENCIES * _SMOOTHING_SIGMA / N_NODES) ** 2)
_HARMONICS = np.arange(HARMONIC_COUNT) - HARMONIC_COUNT // 2
# With these weights, one correlation covers both positions and tangents.
_SPECTRUM_WEIGHTS = np.hypot(1, 0.3 * _FREQUENCIES * _LOW_PASS)[_HARMONICS]
_START_SCORE_LAG = 24  # nodes


def normalize_start_point(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``nodes`` centred and shifted to a canonical start point, and that point's score.

    The score is the squared radius at a point plus half of that `_START_SCORE_LAG` nodes later. The
    lag distinguishes the two sides of a symmetric shape, and a shape from its mirror image. In a
    pair of shapes, the one with the higher maximum score is the template.
    """
    coefficients = fft.fft(np.asarray(nodes, np.complex128))
    coefficients[:, 0] = 0
    squared_radii = np.abs(fft.ifft(coefficients * _LOW_PASS)) ** 2
    scores = squared_radii + np.roll(squared_radii, -_START_SCORE_LAG, axis=1) / 2
    peak_index = scores.argmax(axis=1)[:, None]
    left, peak, right = (
        np.take_along_axis(scores, (peak_index + offset) % N_NODES, 1) for offset in (-1, 0, 1)
    )
    start = peak_index + (right - left) / np.maximum(2 * (2 * peak - left - right), 1e-12 * peak)
    return fft.ifft(coefficients * np.exp(2j * np.pi / N_NODES * _FREQUENCIES * start)), peak[:, 0]


def compute_point_descriptors(nodes: np.ndarray) -> np.ndarray:
    """Return the descriptors of centred ``nodes``, shape (n_shapes, SHIFT_COUNT, 6).

    They are proportional to the perimeter.
    """
    perimeters = compute_node_perimeters(nodes)[:, None]
    normalized = nodes / perimeters
    indices = np.arange(0, N_NODES, N_NODES // SHIFT_COUNT)
    rms_radius = np.sqrt(np.mean(np.abs(normalized) ** 2, axis=1, keepdims=True))
    position = _POSITION_WEIGHT * normalized[:, indices] / rms_radius
    derivative = fft.ifft(fft.fft(normalized) * (2j * np.pi * _FREQUENCIES * _LOW_PASS))
    tangent = _TANGENT_WEIGHT * derivative[:, indices]
    components = [position.real, position.imag, tangent.real, tangent.imag]
    for span, weight in _CHORD_WEIGHTS.items():
        chord_start, arc_length = normalized[:, indices - span], span / N_NODES
        chord = normalized[:, (indices + span) % N_NODES] - chord_start
        cross = ((normalized[:, indices] - chord_start) * chord.conj()).imag
        # The added term regularizes chords across thin spikes, whose direction is ill-defined.
        deviation = cross / (np.abs(chord) + arc_length / 10) / arc_length
        # The location of deviations is more informative than their magnitude.
        mean_deviation = np.mean(np.abs(deviation, order="C"), axis=1, keepdims=True)
        components.append(weight * deviation / (mean_deviation + 1e-3))
    return np.asarray(np.stack(components, axis=-1) * perimeters[..., None])


def compute_alignment_spectrum(nodes: np.ndarray) -> np.ndarray:
    """Return the scale-invariant harmonics whose correlation ranks the rigid alignments."""
    harmonics = fft.fft(nodes, norm="forward")[:, _HARMONICS]
    return np.asarray(harmonics * _SPECTRUM_WEIGHTS / compute_node_perimeters(nodes)[:, None])


def compute_elastic_reference_distance(
    u: np.ndarray, v: np.ndarray, *, reflection: bool = False
) -> float:
    """Compute the elastic distance between two outlines in float64, without the SIMD kernel.

    This is the slow reference for ``pairwise_distances(..., metric="elastic")``.

    Parameters
    ----------
    u, v : ndarray of complex, shape (512,)
        The nodes of the two outlines, such as rows of ``Outlines.nodes``.
    reflection : bool
        Whether a shape also matches its mirror image.

    Returns
    -------
    float
        The distance, in the units of the nodes.
    """
    shapes = []
    for nodes in u, v:
        reflections = np.stack([nodes, mirror_nodes(nodes)] if reflection else [nodes])
        reflections, scores = normalize_start_point(reflections)
        shapes.append((scores.max(), reflections[np.argsort(-scores)]))
    (_, queries), (_, templates) = sorted(shapes, key=lambda shape: shape[0])
    template = templates[:1]
    template_descriptors = compute_point_descriptors(template)[0, ::2]
    spectra = compute_alignment_spectrum(queries) * compute_alignment_spectrum(template).conj()
    penalty = float(WARP_PENALTY * (compute_node_perimeters(u) + compute_node_perimeters(v)) / 2)
    return min(
        _compute_warp_cost(template_descriptors, np.roll(query, -shift, axis=0)[::2], penalty)
        for query, cross_spectrum in zip(compute_point_descriptors(queries), spectra, strict=True)
        for shift in _find_candidate_shifts(cross_spectrum)
    )


def _find_candidate_shifts(cross_spectrum: np.ndarray) -> np.ndarray:
    """Return the `CANDIDATE_COUNT` shifts with the highest correlation, peaks first."""
    power = np.abs(fft.ifft(cross_spectrum, SHIFT_COUNT)) ** 2
    is_peak = power > np.maximum(
        np.roll(power, 1) * (1 + TIE_BREAK_SLOPE), np.roll(power, -1) * (1 - TIE_BREAK_SLOPE)
    )
    power *= 1 - TIE_BREAK_SLOPE * np.arange(SHIFT_COUNT)
    scores = np.where(is_peak, power, power * OFF_PEAK_FACTOR)
    return np.argsort(-scores, kind="stable")[:CANDIDATE_COUNT]


def _compute_warp_cost(template: np.ndarray, query: np.ndarray, penalty: float) -> float:
    """Rotate the descriptors ``query`` in place onto ``template``; return the minimum mean cost."""
    # Rows are contiguous, so position and tangent can be viewed as two complex numbers.
    vectors = query[:, :4].view(complex)
    vectors *= np.exp(1j * np.angle(np.vdot(vectors, template[:, :4].view(complex))))
    offsets = np.arange(-BAND_RADIUS, BAND_RADIUS + 1)
    costs = np.zeros(len(offsets))
    for step in range(STEP_COUNT):
        padded = np.pad(costs, 1, constant_values=np.inf)
        distances = np.linalg.norm(query[(step + offsets) % STEP_COUNT] - template[step], axis=1)
        costs = distances + np.minimum(costs, np.minimum(padded[:-2], padded[2:]) + penalty)
    return float(costs.min() / STEP_COUNT)
