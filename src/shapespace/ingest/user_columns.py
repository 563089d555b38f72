"""Keep the columns of sample sheets and outline tables distinct from those of the results."""

import re
from collections.abc import Collection

from shapespace.outlines.features import FEATURES
from shapespace.tracking.detections import COLUMNS
from shapespace.tracking.quality import FLAG_COLUMNS

_RESULT_COLUMNS = {
    *COLUMNS,
    *FLAG_COLUMNS,
    *FEATURES,
    *("shape_id", "time", "time_unit", "x", "y", "placed", "source", "mark"),
    *("image_width", "image_height", "segmented", "is_nodes"),
}
_RESULT_COLUMN_PATTERN = re.compile(r"dc\d+|intensity_.*|in_.*")


def is_result_column(name: str) -> bool:
    """Return whether reading, measuring or mapping may produce a column called ``name``."""
    return name in _RESULT_COLUMNS or bool(_RESULT_COLUMN_PATTERN.fullmatch(name))


def prefix_column_name(name: str, prefix: str, used_names: Collection[str]) -> str:
    """Return ``name`` with ``prefix``, repeated until it is not among ``used_names``."""
    while (name := prefix + name) in used_names:
        pass
    return name
