import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.data import deform_nodes, load_real_cells
from shapespace.simulate.experiment import simulate_experiment


def test_deformations_are_seeded_simple_and_evenly_spaced():
    nodes = simulate_experiment(replicates=1, movies=1, frames=10).outlines.nodes
    deformed = deform_nodes(nodes, 600, seed=1)
    assert_array_equal(deform_nodes(nodes, 300, seed=1), deformed[:300])
    assert not np.array_equal(deform_nodes(nodes, 300, seed=2), deformed[:300])
    assert shapely.is_simple(shapely.linearrings(deformed.real, deformed.imag)).all()
    assert_allclose(np.median(np.abs(np.diff(deformed)), axis=1), 1 / 512, rtol=0.005)


@pytest.mark.usefixtures("shared_data")
def test_real_cells_precede_deformations_and_are_unique():
    nodes = load_real_cells(21_000).nodes
    assert_array_equal(nodes[:50], load_real_cells(50).nodes)
    assert len(np.unique(nodes[:, ::128], axis=0)) == 21_000
