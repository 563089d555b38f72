import codecs
import io

import pandas as pd
import pytest
from playwright.sync_api import expect

from shapespace.study.exports import EXPORTS
from tests.explorer.helpers import (
    reopen_study,
)


def test_downloads_match_study_exports(client, study, tmp_path):
    assert list(client.get("compare/metadata").json()["exports"]) == list(EXPORTS)
    study.export("tracks", tmp_path / "tracks.csv")
    response = client.get("compare/export", params={"table": "tracks", "suffix": ".csv"})
    assert response.content == (tmp_path / "tracks.csv").read_bytes()
    assert client.get("compare/report").content == study.report.read_bytes()


@pytest.mark.parametrize(
    "route",
    [
        "export?table=shapes&suffix=/x.csv",
        "section?name=no",
        "block?name=comparison&index=99&file_format=png",
    ],
)
def test_unknown_downloads_are_rejected(client, route):
    assert client.get(f"compare/{route}").status_code == 400


def download_file(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_figures_and_tables_are_downloaded(open_view, study):
    page = open_view("compare")
    figure = page.locator("figure").first
    assert figure.get_by_role("img").evaluate("image => image.decode().then(() => image.width)")
    for file_format, signature in {
        "png": b"\x89PNG",
        "svg": b"<?xml",
        "pdf": b"%PDF",
        "csv": codecs.BOM_UTF8 + b'"',
    }.items():
        name, content = download_file(page, figure.get_by_role("button", name=file_format.upper()))
        assert name.endswith(f".{file_format}")
        assert content.startswith(signature)
    page.get_by_label("Format").select_option(".parquet")
    name, content = download_file(page, page.get_by_role("button", name="Download", exact=True))
    assert name == "shapes.parquet"
    with pd.option_context("mode.string_storage", "pyarrow"):
        pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(content)), study.shapes)
    for topic in "Dynamics", "Turns":
        page.get_by_role("button", name=topic).click()
        expect(page.locator(".page").get_by_role("heading").first).to_be_visible()


def test_control_and_unit_are_saved(open_view, study):
    page = open_view("compare")
    page.get_by_label("Control", exact=True).select_option("knock-down")
    page.get_by_label("Independent unit").select_option("track")
    submit_button = page.get_by_role("button", name="Compare again")
    submit_button.press("Enter")
    expect(submit_button).to_be_disabled()
    settings = reopen_study(study).settings.model_dump()
    assert (settings["control"], settings["unit"]) == ("knock-down", "track")
    expect(page.get_by_label("Control", exact=True)).to_have_value("knock-down")
