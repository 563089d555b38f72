from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

from shapespace.core.errors import InputError
from tests.io.cases import (
    draw_discs,
    make_camera_image,
    make_drifting_movie,
    measure_areas,
    read_input,
)
from tests.io.readers import writers


def trace_chains(masks):
    binary_masks = (np.uint8(masks == label) for label in range(1, masks.max() + 1))
    return [
        cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0]
        for mask in binary_masks
    ]


def write_outputs(directory, name, masks, kinds):
    tifffile.imwrite(directory / f"{name}.tif", make_camera_image())
    if "m" in kinds:
        cv2.imwrite(str(directory / f"{name}_cp_masks.png"), masks)
    if "s" in kinds:
        writers.write_seg(directory / f"{name}_seg.npy", np.asfortranarray(masks))
    if "t" in kinds:
        writers.write_cellpose_text(directory / f"{name}_cp_outlines.txt", *trace_chains(masks))


@pytest.mark.parametrize("kinds", ["m m m", "s s s", "t t t", "mst mst mst", "m ms m", "t mt t"])
def test_each_image_is_read_once(tmp_path, kinds):
    for frame, (masks, frame_kinds) in enumerate(
        zip(make_drifting_movie(3), kinds.split(), strict=True)
    ):
        write_outputs(tmp_path, f"img{frame + 9}", masks, frame_kinds)
    detections = read_input(tmp_path)
    assert list(detections.table.groupby("track")["frame"].agg(list)) == [[0, 1, 2]] * 2
    assert_allclose(measure_areas(detections), np.pi * np.tile([81, 144], 3), rtol=0.04)
    assert list(read_input(tmp_path, stills=True).table["movie"].unique()) == [
        "img9",
        "img10",
        "img11",
    ]
    assert list(read_input(tmp_path, frames=(1, 2), axes="TYX").table["frame"]) == [1, 1]


def test_blank_lines_and_border_outlines_are_excluded(tmp_path):
    write_outputs(tmp_path, "a", draw_discs((1, 20, 20, 9)), "")
    inside, at_border = trace_chains(draw_discs((1, 20, 20, 9), (2, 92, 20, 9)))
    path = writers.write_cellpose_text(tmp_path / "a_cp_outlines.txt", inside, [], at_border)
    assert list(read_input(path).table["reason"]) == [
        "",
        "fewer than 3 vertices",
        "cut by the image edge",
    ]


def test_first_outline_may_be_single_point(tmp_path):
    writers.write_cellpose_text(
        tmp_path / "a_outlines.txt", [[5, 5]], *trace_chains(make_drifting_movie(1)[0])
    )
    assert list(read_input(tmp_path).kept) == [False, True, True]


def test_unpickling_executes_no_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    assert (
        len(
            read_input(
                writers.write_seg(
                    tmp_path / "a_seg.npy", make_drifting_movie(1)[0], more=FileCreator()
                )
            )
        )
        == 2
    )
    with pytest.raises(InputError):
        read_input(writers.write_seg(tmp_path / "b_seg.npy", FileCreator()))
    assert not (tmp_path / "created").exists()
