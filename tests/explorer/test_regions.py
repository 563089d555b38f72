import numpy as np
from playwright.sync_api import expect

from tests.explorer.helpers import (
    reopen_study,
)

CASES = {
    "grid": ("grid_region", {"grid_columns": 3, "grid_rows": 3}),
    "som": ("som_region", {"som_columns": 3}),
    "clusters": ("cluster", {"clusters": 6}),
}


def test_previewed_partitions_match_updated_study(client, study):
    previews = {
        method: client.post(f"regions/{method}", json=settings).json()
        for method, (_, settings) in CASES.items()
    }
    study.update(
        **{name: value for _, settings in CASES.values() for name, value in settings.items()}
    )
    for method, (column, _) in CASES.items():
        np.testing.assert_array_equal(previews[method]["codes"], study.shapes[column] - 1)
        assert (
            previews[method]["shape_counts"]
            == study.regions.select_kind(column)[0]["shapes"].tolist()
        )
        assert (
            np.sum(previews[method]["group_counts"], axis=1).tolist()
            == previews[method]["shape_counts"]
        )


def test_region_settings_are_previewed_and_saved(open_view, study):
    page = open_view("regions")
    cards = page.locator(".card")
    expect(cards).to_have_count(4)
    expect(page.get_by_label("Dendrogram")).to_be_visible()
    page.get_by_role("slider", name="Clusters").press("ArrowRight")
    expect(cards).to_have_count(5)
    page.get_by_role("button", name="SOM").click()
    page.get_by_role("slider", name="Rows").press("ArrowLeft")
    expect(cards).to_have_count(2)
    expect(page.get_by_label("Dendrogram")).to_be_hidden()
    page.get_by_role("button", name="Grid").click()
    page.get_by_role("slider", name="Columns").press("Home")
    expect(cards.locator("strong")).to_have_text(["Grid region 1", "Grid region 2"])
    assert reopen_study(study).settings == study.settings

    page.get_by_role("button", name="Use in the study").click()
    expect(page.get_by_text("The study now uses these regions.")).to_be_visible()
    saved_shapes = reopen_study(study).shapes
    assert saved_shapes[["cluster", "som_region", "grid_region"]].max().tolist() == [5, 2, 2]
