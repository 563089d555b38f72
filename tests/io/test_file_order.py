"""The order in which a directory's files are listed."""

from itertools import product

from natsort import natsorted, ns

from shapespace.io.files import list_files


def test_file_order_equals_that_of_natsort(tmp_path):
    stems = ["a", "a2", "a10", "a2b", "a2 b", "a-3", "a_3", "2", "10", "2a", "B1", "é2", "a1.5"]
    suffixes = [".tif", ".tiff", ".ome.tif", ".h5", ".roi", "x"]
    names = [stem + suffix for stem, suffix in product(stems, suffixes)]
    for name in names:
        (tmp_path / name).touch()
    assert [file.name for file in list_files(tmp_path)] == natsorted(names, alg=ns.PATH)
