"""The comparison of the measures of dynamics between groups."""

from typing import Literal

import numpy as np
import pandas as pd

from shapespace.analysis.dynamics.events import PASSAGE_DIRECTIONS, SECTORS, TAIL_EVENTS
from shapespace.analysis.dynamics.phases import PHASES
from shapespace.analysis.groups.contrasts import compare_columns, tabulate_contrasts
from shapespace.analysis.groups.design import ExperimentDesign
from shapespace.analysis.groups.effects import EffectScale
from shapespace.analysis.groups.multiplicity import adjust_tables, mark_artefacts
from shapespace.settings import ComparisonOptions

NoiseWarning = Literal["unequal_noise", "unequal_size"]

# Each family of measures answers one question.
FAMILIES = {
    "speed": ["corrected_shape_speed", "migration_speed"],
    "persistence": ["map_persistence", "migration_persistence", "directionality"],
    "tails": ["tailed_share"],
    "events": [f"{name}_speed" for name in TAIL_EVENTS],
    "sectors": [f"{name}_speed" for name in SECTORS],
    "phases": [*(f"{name}_share" for name in PHASES), "switch_rate"],
    "passages": [f"{name}_duration" for name in PASSAGE_DIRECTIONS],
}
RATIO_FAMILIES = ("speed", "events", "sectors", "passages")
_ROW_TYPES = {"events": "event", "sectors": "event", "passages": "passage"}  # others use tracks
# Steps on the map are as small as pixel noise, and are not corrected for it.
_MAP_MEASURES = ("map_persistence", *FAMILIES["sectors"], *FAMILIES["phases"])
_NOISE_SENSITIVE_MEASURES: dict[NoiseWarning | None, tuple[str, ...]] = {
    None: (),
    "unequal_noise": _MAP_MEASURES,
    "unequal_size": (*_MAP_MEASURES, "corrected_shape_speed"),
}


def compare_dynamics(
    tracks: pd.DataFrame,
    event_tables: dict[str, pd.DataFrame],
    options: ComparisonOptions,
    noise_warning: NoiseWarning | None = None,
) -> pd.DataFrame:
    """Compare each of `FAMILIES`, from its table in ``event_tables`` or else from ``tracks``.

    p is adjusted across all rows. Measures that ``noise_warning`` invalidates are marked as
    artefacts.
    """
    contrasts, families = [], []
    track_design = ExperimentDesign.from_table(tracks, options)
    for family, measures in FAMILIES.items():
        table, design = tracks, track_design
        if family in event_tables:
            table = add_group_placeholders(event_tables[family], tracks, options.group)
            design = ExperimentDesign.from_table(table, options)
        columns = [measure for measure in measures if table[measure].notna().any()]
        scale: EffectScale = "ratio" if family in RATIO_FAMILIES else "difference"
        family_contrasts = compare_columns(table, columns, design, options, scale)
        contrasts += family_contrasts
        families += [family] * len(family_contrasts)
    comparisons = tabulate_contrasts(contrasts).assign(
        family=np.array(families, object),
        row_type=np.array([_ROW_TYPES.get(family, "track") for family in families], object),
        test_set="dynamics",
    )
    is_artefact = comparisons["value"].isin(_NOISE_SENSITIVE_MEASURES[noise_warning]).to_numpy()
    return adjust_tables([mark_artefacts(comparisons, is_artefact, "noise")])[0]


def add_group_placeholders(events: pd.DataFrame, tracks: pd.DataFrame, group: str) -> pd.DataFrame:
    """Prepend one row without values per movie and group, so that units without events remain."""
    placeholders = tracks.drop_duplicates([group, "movie"])
    labels = [name for name in events if name in tracks and name not in ("duration", "map_speed")]
    stacked_labels = pd.concat([placeholders[labels], events[labels]], ignore_index=True)
    values = events.drop(columns=labels).set_axis(len(placeholders) + np.arange(len(events)))
    return stacked_labels.join(values)
