import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat

from shapespace.core.errors import InputError
from shapespace.embedding.estimator import ShapeSpace
from shapespace.ingest.inputs import read_outlines
from shapespace.io import limits
from shapespace.outlines.outlines import Outlines
from tests.io.cases import read_input
from tests.io.readers.writers import make_square, to_matlab_contour, write_mat

parametrize_version = pytest.mark.parametrize("version", ["7", "7.3"])
CURVES = [to_matlab_contour(make_square(5 + index, 30)) for index in range(4)]


def test_sample_analysis(shared_data):
    table = read_outlines(shared_data / "formats/matlab-v7").table
    assert list(table.groupby(["movie", "track"]).size()) == [5] * 12
    assert table["movie"].nunique() == 2


def test_stored_nodes_reproduce_stored_embedding(shared_data):
    path = shared_data / "formats/matlab-v7/CellShapeData_slim.mat"
    score = loadmat(path, simplify_cells=True)["CellShapeData"]["set"]["SCORE"]
    embedding = ShapeSpace().fit(Outlines.from_detections(read_input(path))).embedding_
    assert (
        min(abs(np.corrcoef(pair)[0, 1]) for pair in np.stack([embedding.T, score.T], 1)) > 0.9999
    )


@parametrize_version
def test_tracks_frames_and_groups(tmp_path, version):
    tracks = (
        {"Stack_number": 1, "Contours": CURVES[:2]},
        {"Stack_number": 1, "Contours": []},
        {"Stack_number": 2, "Contours": CURVES[2:]},
    )
    write_mat(tmp_path / "BigCellDataStruct.mat", version, BigCellDataStruct=tracks)
    per_frame = {"Frame_curves": [[], CURVES[2:3], CURVES[3:]], "Cell_numbers": [np.empty(0), 4, 4]}
    write_mat(tmp_path / "ImageStack002CurveData.mat", version, **per_frame)
    groups = [{"name": ["control"], "tracks": 1}, {"name": ["5 µM"], "tracks": np.array([2, 3])}]
    write_mat(tmp_path / "groups.mat", version, groups=groups)
    table = read_input(tmp_path).table
    assert list(table["frame"]) == [0, 1, 1, 2]
    assert list(table["track"]) == [1, 1, 3, 3]
    assert list(table["condition"]) == ["control"] * 2 + ["5 µM"] * 2
    assert_allclose(read_input(tmp_path).polygons[0][0], (5, 30))
    assert_allclose(read_input(tmp_path, matlab_axes="xy").polygons[0][0], (30.5, 5.5))


@parametrize_version
def test_restarting_cell_indices_are_separate_tracks(tmp_path, version):
    numbers = np.array([[1], [1], [2], [1]])
    path = write_mat(tmp_path / "a.mat", version, BigCellArray=CURVES, cell_indices=numbers)
    assert list(read_input(path).table["track"]) == [1, 1, 2, 3]


@parametrize_version
def test_manual_corrections_are_applied(tmp_path, version):
    numbers = [np.array([1, 2]), np.array([1, 2]), np.array([1, 0]), np.array([3, 3])]
    path = write_mat(
        tmp_path / "ManCorrtdCrves003.mat",
        version,
        frameCurves=[CURVES[:2], CURVES[2:]],
        cellNumbers=numbers,
        mergeInfo=[[], [{"id": 1, "MergedCurve": CURVES[1]}]],
    )
    detections = read_input(path)
    assert list(detections.kept) == [True, False, False, False, True]
    assert list(detections.table["track"][detections.kept]) == [1, 1]


@parametrize_version
def test_distance_matrix_is_not_loaded(tmp_path, monkeypatch, version):
    nodes = np.exp(2j * np.pi * np.arange(512) / 512)[:, None] / (2 * np.pi)
    data = {"set": {"Long_D": np.zeros(200_000)}, "point": ({"coords_comp": nodes},) * 2}
    path = write_mat(tmp_path / "CellShapeData_slim.mat", version, CellShapeData=data)
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 100_000)
    assert_allclose(
        np.abs(read_outlines(path).nodes), np.full((2, 512), 1 / (2 * np.pi)), rtol=1e-4
    )


def test_hdf5_file_without_h5py_names_python_version(tmp_path, monkeypatch):
    (tmp_path / "Bigcellarrayandindex.mat").write_bytes(
        b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"
    )
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"Python 3\.14"):
        read_outlines(tmp_path)
