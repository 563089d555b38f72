import numpy as np
import pytest
import tifffile

from shapespace.core.errors import InputError
from shapespace.ingest.sample_sheet import read_sample_sheet
from shapespace.ingest.starter_sheet import write_starter_sheet
from tests.io.cases import make_camera_image, make_drifting_movie


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_starter_sheet_round_trips_with_groups_images_and_calibration(tmp_path, suffix):
    metadata = {"axes": "TYX", "unit": "um", "finterval": 300}
    raw_movie = np.stack([make_camera_image()] * 5)
    for name in "ctrl/rep1", "ctrl/rep2", "drug/rep1":
        directory = tmp_path / "data" / name
        (directory / "masks").mkdir(parents=True)
        tifffile.imwrite(directory / "masks" / "a_masks.tif", make_drifting_movie(5))
        tifffile.imwrite(
            directory / "a.tif", raw_movie, imagej=True, resolution=(2, 2), metadata=metadata
        )
    path = tmp_path / f"sheet{suffix}"
    write_starter_sheet(tmp_path / "data", path)
    sheet = read_sample_sheet(path)
    assert not sheet.errors
    groups = ["/".join(row.columns.values()) for row in sheet.rows]
    assert groups == ["ctrl/rep1", "ctrl/rep2", "drug/rep1"]
    for row in sheet.rows:
        assert row.image == row.path.parent.parent / "a.tif"
        assert row.options == {"pixel_size": 0.5, "frame_interval": 5}
    with pytest.raises(InputError, match="exists already"):
        write_starter_sheet(tmp_path / "data", path)
