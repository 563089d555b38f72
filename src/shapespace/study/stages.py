"""The stage table. Cache keys, run order, exports and report sections are derived from it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapespace.analysis.designs import DesignAnalysis, analyse_design
from shapespace.analysis.dynamics.analysis import SPEED_COLUMNS, Dynamics, analyse_dynamics
from shapespace.analysis.groups.conditions import ConditionComparison, compare_conditions
from shapespace.analysis.regions.fidelity import Fidelity, check_fidelity
from shapespace.analysis.regions.geometric import DrawnRegion
from shapespace.analysis.regions.partition import (
    AssignedRegions,
    FittedRegions,
    assign_regions,
    find_regions,
    update_regions,
)
from shapespace.analysis.turns.analysis import analyse_turns
from shapespace.analysis.turns.model import StateModel
from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.distance.tiles import get_metric
from shapespace.edits.model import DrawRegionStep
from shapespace.embedding.axes import AxisDescriptions, describe_axes
from shapespace.embedding.estimator import ShapeSpace
from shapespace.ingest.previews import scale_for_display
from shapespace.ingest.user_columns import is_result_column
from shapespace.outlines.features import FEATURES, measure_features
from shapespace.outlines.outlines import Outlines
from shapespace.settings import (
    ComparisonOptions,
    DesignOptions,
    DynamicsOptions,
    MapSettings,
    PlacementSettings,
    QualityRules,
    RegionOptions,
    TurnOptions,
)
from shapespace.study import mapping, objects
from shapespace.study.runner import ExternalInput, Stage, StageInputs, StageRunner
from shapespace.study.sources import open_raw_images
from shapespace.study.storage import files, schemas
from shapespace.study.storage.files import RecordSchema
from shapespace.tracking.detections import concat_tables

_COLUMNS_TABLE = "columns"
_LEADING_COLUMNS = [
    *("shape_id", "movie", "condition", "replicate", "track", "frame", "time"),
    *("x", "y", "length_unit", "time_unit"),
]
INTERNAL_COLUMNS = ["source", "segmented", "image_width", "image_height", "is_nodes"]

type FrameReader = Callable[[str, int], np.ndarray | None]


def declare_analysis[Result](
    compute: Callable[[StageInputs], Result],
    schema: RecordSchema[Result],
    get_columns: Callable[[Result], pd.DataFrame] | None = None,
    **fields: Any,
) -> Stage[Result]:
    """Return a stage whose result is a record. ``fields`` are those of `Stage`."""

    def write(inputs: StageInputs, directory: Path) -> None:
        schema.save(directory, result := compute(inputs))
        if get_columns and len(columns := get_columns(result)):
            files.save_table(directory, _COLUMNS_TABLE, columns)

    return Stage(write=write, load=schema.load, **fields)


def build_shapes_table(
    runner: StageRunner | StageInputs, stages: Iterable[Stage[Any]]
) -> pd.DataFrame:
    """Return the ``shapes`` table with the columns that ``stages`` add, and no others."""
    table, placement = runner.load(SHAPES).table, runner.load(PLACEMENT)
    directories = [runner.get_directory(stage) for stage in stages if stage.columns]
    chunks = [
        table[_LEADING_COLUMNS],
        placement.filter(regex=r"^(placed|dc\d+)$"),
        *(
            files.load_table(directory, _COLUMNS_TABLE)
            for directory in directories
            if (directory / f"{_COLUMNS_TABLE}.parquet").exists()
        ),
        placement["unlike_reference"],
        table.drop(columns=INTERNAL_COLUMNS, errors="ignore"),
    ]
    joined = pd.concat(chunks, axis=1)
    return joined.loc[:, ~joined.columns.duplicated()]


def create_drawn_regions(steps: Iterable[DrawRegionStep]) -> list[DrawnRegion]:
    """Return the regions that history steps define."""
    return [DrawnRegion(s.name, s.vertices, s.x_coordinate, s.y_coordinate) for s in steps]


# Inputs that no stage computes.


def _select_source_files(runner: StageRunner) -> list[objects.SourceFiles]:
    return [
        objects.SourceFiles(
            runner.store.get_directory(source.artifact),
            source.movies,
            source.columns,
            source.location.resolve_path(runner.store.final_directory),
        )
        for source in runner.sources
    ]


def _create_frame_reader(runner: StageRunner) -> FrameReader:
    open_movie = cache(partial(open_raw_images, runner.store, runner.sources, runner.settings))

    def read_frame(movie: str, frame: int) -> np.ndarray | None:
        if (opened := open_movie(movie)) is None:
            return None
        raw_images, name = opened
        with raw_images:
            has_frame = frame in raw_images.get_frames(name)
            return scale_for_display(raw_images.read_plane(name, frame)) if has_frame else None

    return read_frame


SOURCES = ExternalInput(
    _select_source_files, lambda sources: [(s.directory.name, s.movies, s.columns) for s in sources]
)
RAW_FRAMES = ExternalInput(_create_frame_reader, lambda _: None)  # the sources' digests cover them
CORRECTIONS = ExternalInput(
    lambda runner: runner.user_work.corrections,
    lambda edits: [(number, edit.digest) for number, edit in edits],
)
LABEL_STEPS = ExternalInput(
    lambda runner: runner.user_work.labels,
    lambda labels: [
        (number, edit.digest) for steps in labels.values() for (number, edit), _ in steps
    ],
)
DRAWN_REGIONS = ExternalInput(lambda runner: list(runner.user_work.regions.values()))
STATE_MODEL = ExternalInput(lambda runner: runner.user_work.state_model_json)


# How each stage gets its arguments from its declared inputs.


def _write_objects(inputs: StageInputs, directory: Path) -> None:
    # If the previous objects are corrupt, the previous shapes still hold their ids.
    previous = inputs.get_previous_result() or inputs.get_previous_result(SHAPES)
    previous_ids = objects.load_previous_ids(previous and previous.directory, inputs.user_shape_ids)
    rules = QualityRules.model_construct(**dict(inputs.settings))
    objects.write_objects(directory, inputs.load(SOURCES), rules, previous_ids, RESULT_COLUMNS)


def _write_shapes(inputs: StageInputs, directory: Path) -> None:
    objects.write_shapes(
        directory,
        inputs.load(OBJECTS),
        inputs.load(SOURCES),
        inputs.load(CORRECTIONS),
        inputs.settings.min_frames,
    )


def _write_labels(inputs: StageInputs, directory: Path) -> None:
    objects.write_labels(
        directory,
        inputs.load(OBJECTS),
        inputs.load(SOURCES),
        inputs.load(CORRECTIONS),
        inputs.load(LABEL_STEPS),
    )


def _write_map(inputs: StageInputs, directory: Path) -> None:
    mapping.write_fitted_map(directory, inputs.load(SHAPES), inputs.settings.select(MapSettings))


def _write_placement(inputs: StageInputs, directory: Path) -> None:
    settings, previous = inputs.settings.select(PlacementSettings), inputs.get_previous_result()
    is_reusable = (
        previous
        and not previous.is_outdated
        and inputs.is_unchanged(MAP)
        and dict(previous.settings.select(PlacementSettings)) == dict(settings)
    )
    previous_directory = previous.directory if previous and is_reusable else None
    mapping.write_placement(
        directory, inputs.load(SHAPES), inputs.get_directory(MAP), settings, previous_directory
    )


def _write_features(inputs: StageInputs, directory: Path) -> None:
    files.save_table(directory, _COLUMNS_TABLE, measure_features(inputs.load(SHAPES)))


def _load_mapped_shapes(inputs: StageInputs) -> tuple[Outlines, np.ndarray]:
    """Return the outlines at the scale at which the map compares them, and their coordinates."""
    scaled_outlines = inputs.load(MAP).compared(inputs.load(SHAPES))
    return scaled_outlines, mapping.get_coordinates(inputs.load(PLACEMENT))


def _describe_axes(inputs: StageInputs) -> AxisDescriptions:
    shapes = build_shapes_table(inputs, inputs.stages)
    coordinates = mapping.get_coordinates(inputs.load(PLACEMENT))
    return describe_axes(shapes, coordinates, inputs.load(MAP), length_units=shapes["length_unit"])


def _write_partition(inputs: StageInputs, directory: Path) -> None:
    settings, previous = inputs.settings, inputs.get_previous_result()
    options = settings.select(RegionOptions)

    def fit_partition() -> FittedRegions:
        return find_regions(
            *_load_mapped_shapes(inputs),
            options,
            metric=settings.metric,
            reflection=settings.reflection,
            random_state=settings.seed,
        )

    if previous and not previous.is_outdated and inputs.is_unchanged(MAP):
        previous_options = previous.settings.select(RegionOptions)
        partition = schemas.PARTITION.load(previous.directory)
        partition = update_regions(partition, previous_options, options, fit_partition)
    else:
        partition = fit_partition()
    schemas.PARTITION.save(directory, partition)


def _assign_regions(inputs: StageInputs) -> AssignedRegions:
    map_id = mapping.compute_map_id(inputs.load(MAP))
    drawn_regions = create_drawn_regions(
        s for s in inputs.load(DRAWN_REGIONS) if s.map_id == map_id
    )
    return assign_regions(inputs.load(PARTITION), *_load_mapped_shapes(inputs), drawn_regions)


def _check_fidelity(inputs: StageInputs) -> Fidelity:
    outlines, coordinates = _load_mapped_shapes(inputs)
    return check_fidelity(
        outlines,
        coordinates,
        inputs.load(PARTITION).som.assign(outlines, coordinates),
        metric=inputs.settings.metric,
        reflection=inputs.settings.reflection,
        random_state=inputs.settings.seed,
    )


def _compare_shapes(
    inputs: StageInputs, shapes: pd.DataFrame, nodes: np.ndarray, options: ComparisonOptions
) -> ConditionComparison:
    def locate_outlines(outlines: Outlines) -> pd.DataFrame:
        space, regions = inputs.load(MAP), inputs.load(REGIONS)
        coordinates = space.transform(outlines)
        assigned = assign_regions(
            regions.fitted, space.compared(outlines), coordinates, regions.drawn_regions
        )
        return assigned.columns.join(
            pd.DataFrame(coordinates).rename(columns=lambda i: f"dc{i + 1}")
        )

    return compare_conditions(
        shapes,
        nodes,
        options,
        reflection=inputs.settings.reflection,
        locate_outlines=locate_outlines,
    )


def _compare_conditions(inputs: StageInputs) -> ConditionComparison:
    shapes, nodes = build_shapes_table(inputs, inputs.stages), inputs.load(SHAPES).nodes
    return _compare_shapes(inputs, shapes, nodes, inputs.settings.select(ComparisonOptions))


def _analyse_design(inputs: StageInputs) -> DesignAnalysis:
    outlines = inputs.load(SHAPES)
    return analyse_design(
        build_shapes_table(inputs, [FEATURE_TABLE, REGIONS]),
        outlines.nodes,
        (inputs.load(COMPARISON), inputs.load(DYNAMICS), inputs.load(TURNS)),
        inputs.settings.select(DesignOptions),
        user_columns=[n for n in outlines.table if n == "condition" or not is_result_column(n)],
        compare_shapes=partial(_compare_shapes, inputs),
        reflection=inputs.settings.reflection,
    )


def _analyse_dynamics(inputs: StageInputs) -> Dynamics:
    settings = inputs.settings
    return analyse_dynamics(
        build_shapes_table(inputs, inputs.stages),
        inputs.load(SHAPES),
        get_metric(settings.metric, settings.reflection),
        settings.select(DynamicsOptions),
        settings.select(ComparisonOptions),
        grid=inputs.load(PARTITION).grid,
        random_state=settings.seed,
    )


def _analyse_turns(inputs: StageInputs) -> TurnAnalysis:
    shapes = build_shapes_table(inputs, inputs.stages)
    labels = objects.build_label_table(shapes, inputs.load(LABELS).states).drop(columns="shape_id")
    labels = labels.dropna(subset="track")
    map_id = mapping.compute_map_id(inputs.load(MAP))
    model = StateModel.from_json(text) if (text := inputs.load(STATE_MODEL)) else None
    return analyse_turns(
        shapes,
        inputs.load(SHAPES),
        inputs.settings.select(TurnOptions),
        inputs.settings.select(ComparisonOptions),
        labels=labels if len(labels) else None,
        model=model if model and model.map_id == map_id else None,
        map_id=map_id,
        seed=inputs.settings.seed,
        read_frame=inputs.load(RAW_FRAMES),
    )


# The table.

OBJECTS: Stage[Path] = Stage(
    name="objects",
    algorithm_version=2,
    inputs=[SOURCES],
    settings=[name for name in QualityRules.model_fields if name != "min_frames"],
    write=_write_objects,
    load=Path,  # it is read a batch of sources at a time
    uses_previous=True,
    has_stable_schema=True,
    sections={
        "film_strips": 125,
        "inputs.build_overlays_section": 130,
        "inputs.build_inputs_section": 140,
    },
)
SHAPES: Stage[Outlines] = Stage(
    name="shapes",
    algorithm_version=2,
    inputs=[OBJECTS, SOURCES, CORRECTIONS],
    settings=["min_frames"],
    write=_write_shapes,
    load=objects.load_outlines,
    has_stable_schema=True,
    sections={
        "overview": 10,
        "findings": 20,
        "methods.build_provenance_section": 180,
        "methods.build_methods_section": 190,
    },
)
LABELS: Stage[objects.ResolvedLabels] = Stage(
    name="labels",
    algorithm_version=1,
    inputs=[OBJECTS, SOURCES, CORRECTIONS, LABEL_STEPS],
    write=_write_labels,
    load=objects.load_labels,
)
MAP: Stage[ShapeSpace] = Stage(
    name="map",
    algorithm_version=1,
    inputs=[SHAPES],
    ignored_inputs=[SHAPES],
    settings=[MapSettings],
    write=_write_map,
    load=mapping.load_map,
    sections={"methods.build_spectrum_section": 160, "methods.build_solver_section": 170},
)
PLACEMENT: Stage[pd.DataFrame] = Stage(
    name="placement",
    algorithm_version=1,
    inputs=[SHAPES, MAP],
    settings=[PlacementSettings],
    write=_write_placement,
    load=mapping.load_placement,
    has_stable_schema=True,
    columns=["placed", "unlike_reference"],
    sections={"shape_map.build_map_section": 30},
)
FEATURE_TABLE: Stage[pd.DataFrame] = Stage(
    name="features",
    algorithm_version=1,
    inputs=[SHAPES],
    write=_write_features,
    load=partial(files.load_table, name=_COLUMNS_TABLE),
    columns=list(FEATURES),
    sections={"shape_map.build_size_section": 50},
)
AXES = declare_analysis(
    _describe_axes,
    schemas.AXES,
    name="axes",
    algorithm_version=2,
    inputs=[SHAPES, MAP, PLACEMENT, FEATURE_TABLE],
    exports={"correlations": lambda axes: axes.correlations},
    sections={"shape_map.build_axes_section": 40},
)
# The partition belongs to the map, so that added or corrected shapes do not move the regions.
PARTITION: Stage[FittedRegions] = Stage(
    name="partition",
    algorithm_version=1,
    inputs=[MAP, SHAPES, PLACEMENT],
    ignored_inputs=[SHAPES, PLACEMENT],
    settings=[RegionOptions, "metric", "reflection", "seed"],
    write=_write_partition,
    load=schemas.PARTITION.load,
    uses_previous=True,
)
REGIONS = declare_analysis(
    _assign_regions,
    schemas.REGIONS,
    lambda regions: regions.columns,
    name="regions",
    algorithm_version=1,
    inputs=[SHAPES, MAP, PLACEMENT, PARTITION, DRAWN_REGIONS],
    columns=["grid_region", "som_region", "cluster", "exemplar"],
    exports={"regions": lambda regions: regions.summary},
    sections={"regions.build_regions_section": 60},
)
FIDELITY = declare_analysis(
    _check_fidelity,
    schemas.FIDELITY,
    name="fidelity",
    algorithm_version=1,
    inputs=[SHAPES, MAP, PLACEMENT, PARTITION],
    settings=["metric", "reflection", "seed"],
    sections={"distances.build_distance_section": 145, "distances.build_fidelity_section": 150},
)
COMPARISON = declare_analysis(
    _compare_conditions,
    schemas.COMPARISON,
    name="comparison",
    algorithm_version=2,
    inputs=[SHAPES, MAP, PLACEMENT, FEATURE_TABLE, REGIONS],
    settings=[ComparisonOptions, "reflection"],
    exports={
        "counts": lambda comparison: comparison.counts,
        "comparisons": lambda comparison: concat_tables(
            [comparison.overall.assign(kind="overall"), comparison.comparisons]
        ),
    },
    sections={"conditions": 70, "comparison": 80, "batches": 90},
)
DYNAMICS = declare_analysis(
    _analyse_dynamics,
    schemas.DYNAMICS,
    lambda dynamics: dynamics.columns,
    name="dynamics",
    algorithm_version=2,
    inputs=[SHAPES, PLACEMENT, FEATURE_TABLE, PARTITION, REGIONS],
    settings=[DynamicsOptions, ComparisonOptions, "metric", "reflection", "seed"],
    columns=[*SPEED_COLUMNS, "phase"],
    exports={
        "tracks": lambda dynamics: dynamics.tracks,
        "comparisons": lambda dynamics: dynamics.comparisons.assign(kind="dynamics"),
        "steps": lambda dynamics: dynamics.steps,
        "passages": lambda dynamics: dynamics.passages,
        "tail-events": lambda dynamics: dynamics.events,
    },
    sections={"dynamics": 100, "forecasts": 110},
)
TURNS = declare_analysis(
    _analyse_turns,
    schemas.TURNS,
    lambda turns: turns.states,
    name="turns",
    algorithm_version=2,
    inputs=[SHAPES, MAP, PLACEMENT, FEATURE_TABLE, REGIONS, LABELS, STATE_MODEL, RAW_FRAMES],
    settings=[TurnOptions, ComparisonOptions, "seed"],
    columns=["state", "state_probability"],
    exports={
        "tracks": lambda turns: turns.tracks,
        "comparisons": lambda turns: turns.comparisons.assign(kind="turns"),
        "events": lambda turns: turns.events,
        "segments": lambda turns: turns.segments,
        "turn-scores": lambda turns: turns.scores,
    },
    sections={"turns": 120},
)
DESIGN = declare_analysis(
    _analyse_design,
    schemas.DESIGN,
    name="design",
    algorithm_version=1,
    inputs=[SHAPES, MAP, PLACEMENT, FEATURE_TABLE, REGIONS, COMPARISON, DYNAMICS, TURNS],
    settings=[DesignOptions, "reflection"],
    exports={"comparisons": DesignAnalysis.tabulate_tests},
    sections={"designs.build_trend_section": 75, "designs.build_strata_section": 78},
)

# In the order of declaration, in which every stage follows its inputs.
STAGES: Sequence[Stage[Any]] = [
    value for value in list(globals().values()) if isinstance(value, Stage)
]
RESULT_COLUMNS = [column for stage in STAGES for column in stage.columns]
_SECTION_POSITIONS = {
    name: position for stage in STAGES for name, position in stage.sections.items()
}
SECTION_NAMES = sorted(_SECTION_POSITIONS, key=_SECTION_POSITIONS.__getitem__)
