import io
import zipfile

import cv2
import numpy as np
import tifffile
from defusedxml import ElementTree
from PIL import Image, ImageSequence
from playwright.sync_api import expect

import shapespace as ss
from shapespace.ingest.previews import scale_for_display
from tests.explorer.helpers import (
    convert_movie_to_page,
    expect_frame,
    get_first_movie,
)
from tests.study.cases import make_label_movie, write_movie


def test_frame_image_and_outlines_match_study(client, study, root):
    movie = get_first_movie(study)
    query = {"movie": movie, "frame": 3}
    actual = np.array(Image.open(io.BytesIO(client.get("movies/image", params=query).content)))
    raw = tifffile.imread(root / "movies" / f"{movie}.tif")[3]
    assert np.abs(actual.astype(int) - scale_for_display(raw)).mean() < 3
    shapes = study.shapes.query("movie == @movie and frame == 3")
    outlines = client.get("movies/outlines", params=query).json()
    assert [int(outline["shape_id"]) for outline in outlines] == shapes["shape_id"].tolist()
    np.testing.assert_allclose([outline["centroid"] for outline in outlines], shapes[["x", "y"]])
    assert client.get("movies/image", params=query | {"frame": 99}).status_code == 400
    assert client.get("movies/metadata", params={"movie": "none"}).status_code == 400


def test_track_export_has_one_image_per_frame(client, study, tmp_path):
    movie = get_first_movie(study)
    track = client.get("tracks", params={"movie": movie}).json()[-1]

    def export_track(file_format):
        query = {"movie": movie, "track": track["track"], "file_format": file_format}
        return client.get("tracks/export", params=query).content

    gif = [
        np.array(image.convert("RGB"))
        for image in ImageSequence.Iterator(Image.open(io.BytesIO(export_track("gif"))))
    ]
    assert len(gif) == track["frame_count"]
    # The orange_pixel_counts trajectory in the middle panel gets longer.
    orange_pixel_counts = [
        (np.abs(image[:, 400:700] - np.array([213, 94, 0])).sum(axis=2) < 90).sum() for image in gif
    ]
    assert 0 < orange_pixel_counts[0] < orange_pixel_counts[-1]
    (tmp_path / "a.mp4").write_bytes(export_track("mp4"))
    video = cv2.VideoCapture(str(tmp_path / "a.mp4"))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == track["frame_count"]
    video.release()
    archive = zipfile.ZipFile(io.BytesIO(export_track("zip")))
    assert len(archive.namelist()) == track["frame_count"]
    last_svg = ElementTree.fromstring(archive.read(archive.namelist()[-1]))
    assert f"frame {track['last_frame']}, {5 * track['last_frame']} min" in last_svg.itertext()


def test_track_is_stepped_played_selected_and_exported(open_view, client, study):
    page, movie = open_view("tracks"), get_first_movie(study)
    expect_frame(page, 0)
    previous_screenshot = page.get_by_role("img", name="Map of shapes").screenshot()
    for key in "PageDown", "ArrowRight", "ArrowRight", "ArrowLeft":
        page.keyboard.press(key)
    expect_frame(page, 11)
    assert page.get_by_role("img", name="Map of shapes").screenshot() != previous_screenshot
    page.keyboard.press("Space")
    expect(page.locator(".frame-label")).not_to_contain_text("Frame 11")
    page.get_by_role("button", name="Pause").click()
    page.keyboard.press("Home")
    expect_frame(page, 0)

    track_select = page.get_by_label("Track, longest first")
    other_shapes = study.shapes.query(
        f"movie == @movie and frame == 0 and track != {track_select.input_value()}"
    )
    page.keyboard.press("f")
    page.mouse.click(*convert_movie_to_page(page, client, movie, other_shapes[["x", "y"]])[0])
    expect(track_select).to_have_value(str(other_shapes["track"].iloc[0]))
    with page.expect_download(timeout=120_000) as download:
        page.get_by_role("button", name="Movie (MP4)").click()
    assert download.value.suggested_filename == f"{movie}-track-{other_shapes['track'].iloc[0]}.mp4"


def test_corrupt_movie_has_no_images_and_reports_error(client, study, root):
    movie = get_first_movie(study)
    (root / "movies" / f"{movie}.tif").write_bytes(b"no image")
    metadata = client.get("movies/metadata", params={"movie": movie}).json()
    assert metadata["image_frames"] == []
    assert f"{movie}.tif" in metadata["note"]


def test_still_masks_have_no_image_and_no_tracks_but_can_be_corrected(open_view, session, root):
    masks = write_movie(root / "masks.tif")
    session.open_study(ss.Study.run(masks, root / "stills", stills=True).directory)
    expect(open_view("tracks").get_by_text("This study has no tracks")).to_be_visible()
    page = open_view("correct")
    expect(page.locator(".movie-note")).to_contain_text("Outlines only")
    page.get_by_role("img", name="Movie", exact=True).click()
    expect(page.get_by_role("button", name="Exclude this outline")).to_be_enabled()
    expect(page.get_by_role("button", name="Split track here")).to_be_disabled()
    page.keyboard.press("x")
    expect(page.locator(".selected-outline")).to_contain_text("Left out")


def test_channel_and_contrast_change_image(open_view, session, client, root):
    masks = make_label_movie()
    channels = np.stack([masks > 0, masks == 0], axis=1) * np.arange(100, 360, dtype=np.uint16)
    tifffile.imwrite(root / "raw.tif", channels, imagej=True, metadata={"axes": "TCYX"})
    write_movie(root / "masks.tif", masks)
    (root / "two.csv").write_text("file,image\nmasks.tif,raw.tif\n")
    session.open_study(ss.Study.run(root / "two.csv", root / "two").directory)
    page = open_view("correct")

    def capture_image(action):
        with page.expect_response(
            lambda response: "image?movie=masks&frame=0" in response.url
        ) as response_info:
            action()
        assert response_info.value.ok
        return np.array(Image.open(io.BytesIO(client.get(response_info.value.url).content)))

    cell_mask = masks[0] > 0
    second_channel = capture_image(lambda: page.get_by_label("Channel").select_option(index=2))
    assert second_channel[cell_mask].mean() < 20 < second_channel[~cell_mask].mean()
    assert (
        capture_image(lambda: page.get_by_label("Black level").press("End")).mean()
        < second_channel.mean()
    )


def test_track_with_gap_is_played_and_exported(open_view, client, study):
    movie = get_first_movie(study)
    track = client.get("tracks", params={"movie": movie}).json()[0]["track"]
    shapes = study.shapes.query("movie == @movie and track == @track").set_index("frame")
    study.corrections.exclude(shapes["shape_id"][7])
    study.update()
    query = {"movie": movie, "track": track}
    expected_frames = [frame for frame in range(16) if frame != 7]
    assert client.get("tracks/path", params=query).json()["frames"] == expected_frames
    export = client.get("tracks/export", params=query | {"file_format": "zip"})
    names = zipfile.ZipFile(io.BytesIO(export.content)).namelist()
    assert names == [f"frame-{frame:05}.svg" for frame in expected_frames]

    page = open_view("tracks")
    page.get_by_label("Track, longest first").select_option(str(track))
    speed_cell = page.get_by_role("row", name="Speed").get_by_role("cell")
    expect(page.locator(".zoom-canvas").first).to_have_attribute("aria-busy", "false")
    page.get_by_role("slider", name="Frame").fill("7")
    expect_frame(page, 7)
    expect(speed_cell).to_have_text("–")
    page.keyboard.press("ArrowRight")
    expect_frame(page, 8)
    distance = np.hypot(*(shapes.loc[8, ["x", "y"]] - shapes.loc[6, ["x", "y"]]))
    expect(speed_cell).to_have_text(f"{distance / 10:.3g} {shapes['length_unit'][8]}/min")
