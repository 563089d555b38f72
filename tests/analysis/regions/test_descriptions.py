import numpy as np
import pandas as pd

import shapespace as ss
from shapespace.analysis.regions.descriptions import profile_regions, select_typical_rows
from shapespace.report.region_text import describe_regions


def test_regions_are_described_by_their_members():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    polygons = {
        "discs": circle,
        "stars": circle * (1 + 0.6 * np.cos(7 * angles))[:, None],
        "ovals": circle * [1, 0.6],
        "rods": circle * [1, 0.2],
    }
    shapes = ss.measure_features(ss.Outlines.from_polygons(polygons.values()))
    masks = dict(zip([*polygons, "empty"], np.eye(5, 4, dtype=bool), strict=True))
    assert list(describe_regions(profile_regions(masks, shapes)).values()) == [
        "discs (round)",
        "stars (not elongated, deeply indented)",
        "ovals (oval)",
        "rods (very elongated)",
        "empty",
    ]


def test_typical_members_are_near_the_median_and_from_different_tracks():
    shapes = pd.DataFrame(
        {"solidity": np.linspace(0, 1, 9), "movie": "a", "track": [1, 2, 3, 4, 4, 4, 5, 6, 7]}
    )
    assert select_typical_rows(shapes, np.arange(9), 3).tolist() == [4, 2, 6]
    stills = shapes.assign(track=pd.NA)
    assert select_typical_rows(stills, np.arange(9), 3).tolist() == [4, 3, 5]
