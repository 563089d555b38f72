import pandas as pd
import pytest

from shapespace.analysis.track_order import order_tracks
from shapespace.core.errors import InputError


def test_unsorted_rows_are_ordered_into_gap_free_runs_within_movies():
    table = pd.DataFrame(
        {
            "movie": list("baaabc"),
            "track": pd.array([1, 1, 1, 1, 1, None], "Int64"),
            "frame": [5, 3, 0, 1, 4, 0],
        }
    )
    order = order_tracks(table)
    assert order.rows.tolist() == [2, 3, 1, 4, 0]
    assert order.track.tolist() == [0, 0, 0, 1, 1]
    assert order.bounds.tolist() == [0, 2, 3, 5]
    assert order.find_step_starts().tolist() == [0, 3]
    with pytest.raises(InputError, match="a: track 1 has two shapes in frame 0"):
        order_tracks(table.assign(frame=0))
