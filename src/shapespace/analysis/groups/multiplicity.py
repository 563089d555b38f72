"""One error rate for all tests of a study, across measures and contrasts."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from shapespace.stats.hypothesis_tests import ALPHA, adjust_weighted_p_values

type TestSet = Literal["mix", "shape", "partition", "dynamics", "interaction", "trend"]
type Artefact = Literal["resolution", "noise"]

# Each set's fraction of the significance level. Clusters and the grid ("partition") divide the same
# shapes as the SOM regions, so they add little. The weights of the sets that a study has are scaled
# to a sum of 1.
TEST_SET_WEIGHTS: dict[TestSet, float] = {
    "mix": 0.25,
    "shape": 0.25,
    "partition": 0.02,
    "dynamics": 0.48,
    "interaction": 0.25,
    "trend": 1.0,
}
ARTEFACT_NOTES: dict[Artefact, str] = {
    "resolution": (
        "The groups’ cells differ in their size in pixels, which alone can give this difference."
    ),
    "noise": "Pixel noise may differ between the groups, and this measure is not corrected for it.",
}
_VARIANCE_RATIO_RANGE = (1.0, 1e6)


def adjust_tables(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return ``tables`` with ``p_adjusted`` and ``significant`` computed across all their rows.

    Each table has the columns ``p``, ``test_set``, ``artefact`` and optionally ``variance_ratio``.
    A row with an ``artefact`` has no adjusted p, and is never significant.

    With few replicates, an equal division of the significance level leaves no test any power. A
    test is therefore weighted by its squared ``variance_ratio``, which is large if the units differ
    for any reason, and which is independent of p if the groups do not.
    """
    columns = ["p", "test_set", "artefact", "variance_ratio"]
    if not (nonempty := [table.reindex(columns=columns) for table in tables if len(table)]):
        return [table.assign(significant=np.zeros(0, bool)) for table in tables]
    rows = pd.concat(nonempty, ignore_index=True)
    variance_ratios = np.nan_to_num(rows["variance_ratio"].to_numpy(float), nan=1)
    adjusted = adjust_weighted_p_values(
        rows["p"].where(rows["artefact"] == "").to_numpy(float),
        np.square(variance_ratios.clip(*_VARIANCE_RATIO_RANGE)),
        pd.Index(list(TEST_SET_WEIGHTS)).get_indexer(pd.Index(rows["test_set"])),
        np.array(list(TEST_SET_WEIGHTS.values())),
    )
    chunks = np.split(adjusted, np.cumsum([len(table) for table in tables])[:-1])
    return [
        table.assign(p_adjusted=chunk, significant=chunk < ALPHA)
        for table, chunk in zip(tables, chunks, strict=True)
    ]


def mark_artefacts(table: pd.DataFrame, row_mask: np.ndarray, artefact: Artefact) -> pd.DataFrame:
    """Return ``table`` with the column ``artefact``, and with its note in the rows of the mask."""
    notes = [
        f"{note} {ARTEFACT_NOTES[artefact]}".strip() if is_marked else note
        for note, is_marked in zip(table["note"], row_mask, strict=True)
    ]
    artefacts = np.where(row_mask, artefact, "").astype(object)
    return table.assign(note=np.array(notes, object), artefact=artefacts)
