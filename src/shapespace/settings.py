"""Every user setting, declared once with its type, default and help text.

The command's options, the Python keywords, the explorer's forms and the cache keys are derived
from these models. A setting's name is part of the public interface and of the study format.
This module imports no numerical library, so that ``shapespace --help`` starts quickly.
"""

import os
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from shapespace.core.errors import InputError

TAILED = "tailed"
POOLED = "none"  # the value of `by` that ignores a crossed column
# In the order of the paper's codes, which count from 1.
PAPER_STATES = ("polarised", "depolarised", "depolarising", "repolarising")
PAPER_EVENT = ("depolarised", "repolarising", "polarised")
_STATE_SPELLINGS = {name: name for name in PAPER_STATES} | {"polarising": "repolarising"}

BUILT_IN_SEGMENTERS = MEAN_SHIFT, PHASE_CONTRAST, CELLPOSE = (
    "mean-shift",
    "phase-contrast",
    "cellpose",
)

type QualityAction = Literal["flag", "exclude"]


@dataclass(frozen=True)
class TextFormat:
    """How a setting is typed on the command line or in a form."""

    metavar: str
    parse: Callable[[str], object] = str  # its result is then validated as the setting's type
    accepts_none: bool = False  # "none" is a valid value, not a request for the default


def declare_setting(
    default: object, description: str, text_format: TextFormat | str = "", **limits: Any
) -> Any:
    """Return a model field. ``text_format`` may be just a metavar; ``limits`` go to `Field`."""
    field: Any = Field(default=default, description=description, **limits)
    field.metadata.append(TextFormat(text_format) if isinstance(text_format, str) else text_format)
    return field


def normalize_state_name(name: object) -> str:
    """Return the paper's spelling of one of its states, or else ``name`` without outer spaces."""
    text = str(name).strip()
    return _STATE_SPELLINGS.get(text.casefold().replace("z", "s"), text)


def _parse_index_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _parse_count_or_all(text: str) -> str | None:
    return None if text == "all" else text


def _parse_frame_range(text: str) -> list[str | None]:
    if text.count(":") != 1:
        raise InputError(f"frames cannot be {text!r}. Give two frame numbers, such as 0:100.")
    return [bound.strip() or None for bound in text.split(":")]


def _parse_crop(text: str) -> list[str]:
    if text.count(",") != 3:
        raise InputError(
            f"crop cannot be {text!r}. Give x, y, width and height in px, such as 30,60,260,200."
        )
    return [value.strip() for value in text.split(",")]


class SegmenterName(str):
    """One of ``BUILT_IN_SEGMENTERS``, a model's path, or the unique name of a user's function.

    ``function`` is the segmenter itself, in a process that has supplied or loaded it.
    """

    function: Callable[..., Any] | None = None

    @property
    def is_user_function(self) -> bool:
        """Whether this names a function, which cannot be loaded from its name."""
        return bool(re.search(r" \([0-9a-f]{8}\)$", self)) and not os.path.isfile(self)  # noqa: PTH113

    def bind_function(self, function: Callable[..., Any] | None) -> SegmenterName:
        """Return a copy that holds ``function``."""
        name = SegmenterName(self)
        name.function = function
        return name


def _validate_segmenter(value: object) -> SegmenterName:
    if isinstance(value, SegmenterName):
        return value
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return SegmenterName(os.fspath(value))
    if not callable(value):
        raise ValueError(
            f"it must be one of {', '.join(BUILT_IN_SEGMENTERS)}, the path of a model, or a "
            "function from an image to labels"
        )
    # A function's behaviour cannot be hashed, so each one gets a unique name and cache key.
    function_name = getattr(value, "__qualname__", type(value).__name__)
    return SegmenterName(f"{function_name} ({uuid.uuid4().hex[:8]})").bind_function(value)


class SettingsGroup(BaseModel):
    """An immutable, validated group of settings. ``title`` heads it in help and in forms."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    title: ClassVar[str]


class InputOptions(SettingsGroup):
    """How files are interpreted. Each option overrides the file's metadata."""

    title = "Reading"

    pixel_size: float | None = declare_setting(
        None, "Pixel size in µm, overriding the files' metadata.", "UM", gt=0
    )
    frame_interval: float | None = declare_setting(
        None, "Minutes between frames, overriding the files' metadata.", "MIN", gt=0
    )
    channel: int | str | None = declare_setting(
        None,
        "The channel with the cells, counted from 0.",
        TextFormat("N|NAME", _parse_index_or_name),
    )
    axes: str | None = declare_setting(
        None, "The order of an image's axes, overriding the file's metadata.", "TZCYX"
    )
    pattern: str | None = declare_setting(
        None,
        "What the parts of a directory's file names mean, such as "
        "{well}_s{position}_w{channel}_t{time}.tif. Also {z}, {name}, and * for text to skip.",
        "PATTERN",
    )
    z: NonNegativeInt | Literal["max"] = declare_setting(
        "max",
        "For a z-stack: the maximum projection, or a plane counted from 0.",
        TextFormat("max|N", _parse_index_or_name),
    )
    frames: tuple[int | None, int | None] | None = declare_setting(
        None,
        "Read only the frames from A, counted from 0, to before B.",
        TextFormat("A:B", _parse_frame_range),
    )
    crop: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt] | None = declare_setting(
        None,
        "The field of view in pixels. Cells outside it, or cut by its edge, are excluded.",
        TextFormat("X,Y,WIDTH,HEIGHT", _parse_crop),
    )
    stills: bool = declare_setting(False, "The frames are unrelated fields of view: do not track.")
    images: Literal["auto", "labels", "probabilities", "raw"] = declare_setting(
        "auto", "Whether image files hold labels, probabilities or raw intensities."
    )
    cell_class: NonNegativeInt | Literal["all"] | None = declare_setting(
        None,
        "For a map of pixel classes: the value of the cells, or all.",
        TextFormat("N|all", _parse_index_or_name),
    )
    staircase: Literal["auto", "remove", "keep"] = declare_setting(
        "auto", "Smoothing of outlines that follow the pixel grid."
    )
    matlab_axes: Literal["auto", "row-column", "xy"] = declare_setting(
        "auto", "The order of the coordinates in .mat outlines."
    )


class SegmentationOptions(SettingsGroup):
    """How raw images are segmented."""

    title = "Segmentation"

    segmenter: (
        Annotated[
            str | os.PathLike[str] | Callable[..., Any],
            PlainValidator(_validate_segmenter),
            PlainSerializer(str, return_type=str),
        ]
        | None
    ) = declare_setting(
        None,
        "mean-shift (the default) for bright cells on a dark background, phase-contrast, "
        "cellpose, or the path of a model from shapespace train.",
        "NAME|MODEL",
    )
    # The device belongs to the machine, so it is neither stored nor part of a cache key.
    device: str | None = declare_setting(
        None,
        "The PyTorch device of Cellpose and of training, if not a GPU where there is one.",
        "cpu|cuda|mps",
        pattern=r"^(cpu|cuda|mps|xpu)(:\d+)?$",
        exclude=True,
    )
    spatial_bandwidth: float | None = declare_setting(
        None, "Radius of the mean-shift window, if not the built-in one.", "PX", ge=1, le=50
    )
    range_bandwidth: float | None = declare_setting(
        None, "Its range in lightness (0-100), if not estimated from the noise.", "L", gt=0, le=100
    )
    edge_level: float | None = declare_setting(
        None,
        "Fraction of a cell's brightness at which it ends. 0.5 omits lamellae.",
        "F",
        gt=0,
        lt=1,
    )

    @property
    def segmenter_name(self) -> SegmenterName:
        """The validated ``segmenter``, or ``MEAN_SHIFT`` if there is none."""
        return _validate_segmenter(self.segmenter or MEAN_SHIFT)


class ReadOptions(SegmentationOptions, InputOptions):
    """All options that determine the detections of an input."""


class QualityRules(SettingsGroup):
    """Which objects are flagged or excluded."""

    title = "Quality control"

    min_frames: int = declare_setting(5, "Exclude tracks with fewer frames.", "N", ge=1)
    min_area: float | None = declare_setting(
        None, "Exclude smaller objects: µm², or px² if uncalibrated.", "A", ge=0
    )
    max_area: float | None = declare_setting(
        None, "Exclude larger objects: µm², or px² if uncalibrated.", "A", gt=0
    )
    border: Literal["exclude", "keep"] = declare_setting(
        "exclude", "Cells that are cut by the image edge."
    )
    touching: QualityAction = declare_setting("flag", "Cells in contact with another object.")
    area_jumps: QualityAction = declare_setting(
        "flag", "Frames in which a cell's area changes suddenly."
    )
    area_jump_fold: float = declare_setting(
        1.5, "The factor of change in area that counts as a jump.", "F", gt=1
    )
    divisions: QualityAction = declare_setting("flag", "The frames around a division.")
    division_frames: int = declare_setting(
        2, "Frames on each side of a division that count as dividing.", "N", ge=1
    )
    deaths: QualityAction = declare_setting("flag", "Cells that round up and shrink permanently.")

    @field_validator("max_area")
    @classmethod
    def _validate_area_range(cls, max_area: float | None, info: ValidationInfo) -> float | None:
        if max_area is not None and max_area < (info.data.get("min_area") or 0):
            raise ValueError("it must not be below min_area")
        return max_area


class MapSettings(SettingsGroup):
    """The arguments of `ShapeSpace`, with ``seed`` for its ``random_state``."""

    title = "Map"

    n_components: int = declare_setting(5, "The number of coordinates.", "N", ge=1, le=100)
    metric: Literal["bam", "elastic"] = declare_setting(
        "bam", "The distance between shapes. elastic is more discriminating, and slower."
    )
    reflection: bool = declare_setting(False, "Count mirror images as the same shape.")
    keep_size: bool = declare_setting(False, "Include size in the distance.")
    bandwidth: float | None = declare_setting(
        None, "The kernel's width, if not the median distance.", "E", gt=0
    )
    solver: Literal["auto", "exact", "landmarks"] = declare_setting(
        "auto", "auto is exact up to 40,000 shapes, or 8,000 with the elastic metric."
    )
    n_landmarks: int = declare_setting(
        1500, "More landmarks are slower and closer to the exact map.", "N", ge=2
    )
    seed: int = declare_setting(0, "Seed of all random choices.", "N", ge=0)


class PlacementSettings(SettingsGroup):
    """The out-of-sample extension, for shapes that the map was not fitted to."""

    title = "Placing new shapes"

    placement: Literal["nystrom", "knn", "pyramid"] = declare_setting(
        "nystrom", "How new shapes get their coordinates on a fixed map."
    )
    n_neighbours: int = declare_setting(5, "Neighbours averaged by knn placement.", "K", ge=1)


class RegionOptions(SettingsGroup):
    """How the map is divided into regions.

    Parameters
    ----------
    grid_columns, grid_rows : int
        Slices of the grid along coordinates 1 and 2.
    som_columns, som_rows : int
        Size of the self-organising map.
    clusters : int
        Number of clusters that the exemplars are merged into.
    cluster_sample : int or None
        Number of shapes that the exemplars are selected from; None uses all shapes.
    """

    title = "Regions"

    grid_columns: int = declare_setting(4, "Slices along coordinate 1.", "N", ge=1, le=20)
    grid_rows: int = declare_setting(2, "Slices along coordinate 2.", "N", ge=1, le=20)
    som_columns: int = declare_setting(2, "Columns of the self-organising map.", "N", ge=1, le=10)
    som_rows: int = declare_setting(2, "Rows of the self-organising map.", "N", ge=1, le=10)
    clusters: int = declare_setting(4, "Clusters that the exemplars are merged into.", "N", ge=1)
    cluster_sample: int | None = declare_setting(
        3000,
        "Shapes that the exemplars are selected from.",
        TextFormat("N|all", _parse_count_or_all),
        ge=2,
    )


class ComparisonOptions(SettingsGroup):
    """How groups are compared. The fields are also keywords of `compare_groups`."""

    title = "Comparing groups"

    group: str = declare_setting("condition", "The column that names the groups.", "COLUMN")
    control: str | None = declare_setting(
        None,
        "The reference group. By default a control by name or a zero dose, or else all pairs.",
        TextFormat("NAME", accepts_none=True),
    )
    unit: str = declare_setting(
        "replicate", "The independent unit of replication.", "replicate|movie|track|shape|COLUMN"
    )
    test: Literal["t", "kruskal"] = declare_setting(
        "t", "A t-test on the units' means, or the paper's Kruskal-Wallis test per track."
    )


class DesignOptions(SettingsGroup):
    """The factors of an experiment besides its groups."""

    title = "Strata and doses"

    by: str | None = declare_setting(
        None,
        "Compare groups within each value of this column. By default a crossed column, if any.",
        TextFormat("COLUMN|none", accepts_none=True),
    )
    trend: str | None = declare_setting(
        None, "Test for a trend along this column of doses, such as 0, 300 nM and 1 µM.", "COLUMN"
    )


class DynamicsOptions(SettingsGroup):
    """How shapes are followed over time."""

    title = "Dynamics"

    step_lag: float | None = declare_setting(
        None, "Duration of a step, if not the shortest that all movies share.", "MIN", gt=0
    )
    persistence_steps: int = declare_setting(5, "Steps that persistence spans.", "N", ge=2)
    event_region: str = declare_setting(
        TAILED,
        "Where tail events are measured: tailed, a drawn region, or as in cluster:2.",
        "REGION",
    )
    passage_from: str | None = declare_setting(
        None, "One end of the passages, if not the first som_region.", "REGION"
    )
    passage_to: str | None = declare_setting(
        None, "The other end, if not the last som_region.", "REGION"
    )


class TurnOptions(SettingsGroup):
    """How states are modelled and turns are checked. Times are in minutes, angles in degrees."""

    title = "States and turns"

    event: tuple[str, ...] = declare_setting(
        PAPER_EVENT, "The states, in order, that predict a turn.", "A,B,C", min_length=1
    )
    turn_rule: Literal["standard", "published"] = declare_setting(
        "standard", "published trains and checks straightness exactly as the paper does."
    )
    state_velocity: bool = declare_setting(False, "Also observe velocity on the map.")
    turn_local_angle: float = declare_setting(
        40.0, "Minimum local angle of a turn.", "DEG", gt=0, le=180
    )
    turn_distant_angle: float = declare_setting(
        25.0, "Minimum distant angle of a turn.", "DEG", gt=0, le=180
    )
    turn_window_near: float = declare_setting(
        30.0, "Time from an event to the start of the local angle's window.", "MIN", gt=0
    )
    turn_window_far: float = declare_setting(
        50.0, "Time to the end of that window.", "MIN", gt=0, validate_default=True
    )
    turn_tolerance: float = declare_setting(
        10.0, "Maximum time between an event and its turn.", "MIN", gt=0
    )
    turn_depth: float = declare_setting(
        0.5, "Cell radii by which a real turn departs from a straight line.", "R", gt=0
    )
    straight_width: float = declare_setting(
        0.175, "Maximum width of a straight segment.", "W", gt=0
    )
    forecast_minutes: float = declare_setting(15.0, "Horizon of the turn forecast.", "MIN", gt=0)

    @field_validator("event", mode="before")
    @classmethod
    def _normalize_event(cls, event: Any) -> tuple[str, ...]:
        states = event.split(",") if isinstance(event, str) else event
        names = tuple(map(normalize_state_name, states))
        if "" in names or any(a.casefold() == b.casefold() for a, b in pairwise(names)):
            raise ValueError("name each state, and none twice in a row")
        return names

    @field_validator("turn_window_far")
    @classmethod
    def _validate_window(cls, turn_window_far: float, info: ValidationInfo) -> float:
        if turn_window_far < info.data.get("turn_window_near", 0):
            raise ValueError("turn_window_far must be at least turn_window_near")
        return turn_window_far

    @property
    def published(self) -> bool:
        """Whether ``turn_rule`` is the paper's."""
        return self.turn_rule == "published"


class AddOptions(PlacementSettings, ReadOptions):
    """The options for inputs that are added to a study."""


# pydantic lists the fields of the last base class first.
class Settings(
    TurnOptions,
    DynamicsOptions,
    DesignOptions,
    ComparisonOptions,
    RegionOptions,
    PlacementSettings,
    MapSettings,
    QualityRules,
    ReadOptions,
):
    """All settings of a study, in one flat namespace."""

    def select[Group: SettingsGroup](self, group: type[Group]) -> Group:
        """Return the settings of one group."""
        return group.model_construct(**{name: getattr(self, name) for name in group.model_fields})

    def replace(self, **changes: object) -> Self:
        """Return a copy with ``changes`` applied, or raise InputError naming each invalid one."""
        return validate_options(type(self), dict(self) | changes)


SETTINGS_GROUPS: tuple[type[SettingsGroup], ...] = tuple(
    group
    for group in reversed(Settings.__mro__)
    if issubclass(group, SettingsGroup) and "title" in vars(group)
)


def validate_options[Group: SettingsGroup](
    group: type[Group], values: Mapping[str, object]
) -> Group:
    """Return ``values`` as a settings group, or raise InputError naming each invalid one."""
    if unknown_names := sorted(values.keys() - group.model_fields.keys()):
        raise InputError(
            f"There is no setting {unknown_names[0]!r}. "
            f"The settings are: {', '.join(group.model_fields)}."
        )
    try:
        return group.model_validate(values)
    except ValidationError as error:
        causes = {str(detail["loc"][0]): detail["msg"] for detail in error.errors()}
        raise InputError(
            " ".join(
                f"{name} cannot be {values.get(name, group.model_fields[name].default)!r}: "
                f"{cause.removeprefix('Value error, ')}."
                for name, cause in causes.items()
            )
        ) from None


def get_text_format(name: str) -> TextFormat:
    """Return how the setting ``name`` is typed as text."""
    metadata = Settings.model_fields[name].metadata
    return next(item for item in metadata if isinstance(item, TextFormat))


def parse_setting(name: str, text: str) -> object:
    """Return the value that ``text`` stands for; "default" and "none" give the default."""
    text_format, keyword = get_text_format(name), text.strip().casefold()
    if keyword == "default" or (keyword == "none" and not text_format.accepts_none):
        return Settings.model_fields[name].default
    return text_format.parse(text)
