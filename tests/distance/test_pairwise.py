import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

import shapespace as ss
from shapespace.distance.bam import BamMetric, compute_reference_distances
from shapespace.distance.pairwise import compute_paired_distances
from shapespace.distance.simd import LANES
from shapespace.geometry.nodes import mirror_nodes
from tests.distance import cases
from tests.distance.cases import assert_within_bam_tolerance, make_blobs


def test_reference_matches_brute_force_over_shifts_and_angles():
    u, v = make_blobs(2).nodes.astype(complex)
    shifted = np.array([np.roll(u, -shift) for shift in range(512)])
    rotations = np.exp(1j * np.linspace(0, 2 * np.pi, 1440))[::2]
    errors = [np.mean(np.abs(v - rotation * shifted) ** 2, axis=1).min() for rotation in rotations]
    assert compute_reference_distances(u, v) == pytest.approx(np.sqrt(min(errors)), rel=1e-3)


def test_distance_between_circle_and_segment_matches_closed_form():
    # A circle of radius 1/2π, and a segment of length ½ traversed twice: a triangle wave.
    segment = ss.Outlines.from_polygons([[(0, 0), (1, 0), (1, 1e-6), (0, 1e-6)]], staircase="keep")
    expected = np.sqrt(1 / (4 * np.pi**2) + 1 / 48 - 2 / (2 * np.pi) / np.pi**2)
    actual = ss.pairwise_distances(cases.make_radial_outlines(1.0), segment)
    assert_within_bam_tolerance(actual, [[expected]])


@pytest.mark.parametrize(
    "make_outlines",
    [
        make_blobs,
        cases.make_noisy_ellipses,
        cases.make_rippled_ellipses,
        cases.make_near_duplicates,
        cases.make_near_circles,
    ],
)
@settings(max_examples=12)
@given(seed=st.integers(0, 10_000), reflection=st.booleans())
def test_kernel_is_within_tolerance_of_reference(make_outlines, seed, reflection):
    outlines = make_outlines(37, seed)
    nodes = outlines.nodes
    expected = compute_reference_distances(nodes[:, None], nodes, reflection=reflection)
    actual = ss.pairwise_distances(outlines, reflection=reflection)
    assert_within_bam_tolerance(actual, expected)
    assert_array_equal(actual, actual.T)
    assert not actual.diagonal().any()
    rectangular = ss.pairwise_distances(outlines[:11], outlines, reflection=reflection)
    assert_within_bam_tolerance(rectangular, expected[:11])


def test_distances_match_recorded_osteosarcoma_distances(shared_data):
    reference = np.load(shared_data / "reference" / "osteosarcoma.npz")
    actual = ss.pairwise_distances(ss.Outlines.from_nodes(reference["nodes"]))
    assert_within_bam_tolerance(squareform(actual), reference["distances"])


def test_mirror_images_match_only_with_reflection():
    outlines = make_blobs(5)
    mirrored = ss.Outlines.from_polygons([xy * [-1, 1] for xy in outlines.polygons])
    residuals = compute_reference_distances(mirror_nodes(outlines.nodes), mirrored.nodes)
    assert_allclose(residuals, 0, atol=1e-6)
    assert ss.pairwise_distances(outlines, mirrored).diagonal().min() > 0.005
    assert ss.pairwise_distances(outlines, mirrored, reflection=True).diagonal().max() < 1e-4


def test_distance_is_independent_of_batch_and_thread_count():
    outlines = make_blobs(700)
    with ss.use_workers(1):
        expected = ss.pairwise_distances(outlines)
    with ss.use_workers(3):
        assert_array_equal(ss.pairwise_distances(outlines), expected)
    submatrix = ss.pairwise_distances(outlines[3:9], outlines[301:650])
    assert_array_equal(submatrix, expected[3:9, 301:650])


def test_matrix_with_few_rows_and_many_columns():
    rows = make_blobs(3, seed=1)
    columns = ss.Outlines.from_nodes(np.tile(make_blobs(90).nodes, (100, 1)))
    expected = compute_reference_distances(rows.nodes[:, None], columns.nodes[:90])
    assert_within_bam_tolerance(ss.pairwise_distances(rows, columns), np.tile(expected, 100))


def test_paired_distances_match_reference():
    nodes = make_blobs(50).nodes
    first, second = np.random.default_rng(0).integers(50, size=(2, 1100))
    expected = compute_reference_distances(nodes[first], nodes[second], reflection=True)
    actual = compute_paired_distances(BamMetric(reflection=True), nodes, first, second)
    assert_within_bam_tolerance(actual, expected)


def test_empty_inputs_give_empty_matrices():
    outlines = make_blobs(3)
    assert ss.pairwise_distances(outlines[:0]).shape == (0, 0)
    assert ss.pairwise_distances(outlines, outlines[:0]).shape == (3, 0)
    assert ss.pairwise_distances(outlines[:0], outlines).shape == (0, 3)


def test_unknown_metric_raises():
    with pytest.raises(ss.InputError, match="no metric 'euclid'"):
        ss.pairwise_distances(make_blobs(2), metric="euclid")


def test_kernel_with_non_native_lane_count(tmp_path):
    """CPUs with AVX-512 use 16 lanes and others 8; this covers the width the host does not use."""
    code = """
from unittest.mock import patch
from numba.core.registry import cpu_target
# Only the lane count changes: LLVM must still emit instructions that the host supports.
codegen = cpu_target.target_context.codegen()
features = "" if "+avx512f" in codegen.magic_tuple()[-1] else "+avx512f"
with patch.object(codegen, "magic_tuple", return_value=(features,)):
    from shapespace.distance import simd
import shapespace as ss
from shapespace.distance.bam import compute_reference_distances
from tests.distance import cases
outlines = cases.make_rippled_ellipses(70, 3)
expected = compute_reference_distances(outlines.nodes[:, None], outlines.nodes)
cases.assert_within_bam_tolerance(ss.pairwise_distances(outlines), expected)
print(simd.LANES)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    root = Path(__file__).parents[2]
    process = subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True
    )
    assert process.stdout.strip() == str(24 - LANES), process.stderr
