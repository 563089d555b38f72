"""Labels, skip reasons and warnings for the analysis of dynamics. Does not import Matplotlib."""

from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.dynamics.comparisons import NoiseWarning
from shapespace.analysis.dynamics.events import (
    PASSAGE_DIRECTIONS,
    SECTORS,
    TAIL_EVENTS,
    parse_numbered_region,
)
from shapespace.analysis.dynamics.phases import PHASES
from shapespace.analysis.dynamics.speeds import MetricName
from shapespace.analysis.groups.conditions import NUMBERED_REGION_KINDS
from shapespace.report.comparison_text import ValueLabels, format_untracked_control
from shapespace.settings import TAILED

NO_TRACKS_MESSAGE = "No cell was followed from one frame to the next, so there are no dynamics."
METRIC_LABELS: dict[MetricName, str] = {"bam": "BAM distance", "elastic": "elastic distance"}
_METRIC_UNITS: dict[MetricName, str] = {"bam": "BAM", "elastic": "elastic distance"}
_NOISE_WARNINGS: dict[NoiseWarning, str] = {
    "unequal_size": (
        "The groups’ cells differ in size, and their tracks are too short to estimate noise, so "
        "shape speed is not corrected for it. Smaller cells look faster."
    ),
    "unequal_noise": (
        "Noise in the outlines differs between the groups, as it does when cells differ in size. "
        "Shape speed is corrected for it. Speeds and persistence on the map, and phases, are not: "
        "noisier outlines look faster, less persistent and more confined."
    ),
}


def format_skip_reason(result: Dynamics) -> str:
    """Return the reason why dynamics were not analysed, or "" if they were."""
    match result.skip_reason:
        case "no_tracks":
            return NO_TRACKS_MESSAGE
        case "lag_too_long":
            return f"No track lasts for the lag of {result.lag:g}. Give a shorter --step-lag."
        case "invalid_tracks":
            return result.error_message
        case None:
            return ""


def format_noise_warning(result: Dynamics) -> str:
    """Return the warning that noise in the outlines could bias the comparisons, or ""."""
    return _NOISE_WARNINGS[result.noise_warning] if result.noise_warning else ""


def format_dynamics_warnings(result: Dynamics) -> str:
    """Return all warnings about the comparisons as one paragraph, or ""."""
    warnings = []
    if result.untracked_control is not None:
        warnings.append(format_untracked_control(result.untracked_control))
    if result.window_length:
        warnings.append(
            "The groups’ tracks differ in length, so directionality and passages were measured on "
            f"stretches of {result.window_length} frames."
        )
    return " ".join(filter(None, [*warnings, format_noise_warning(result)]))


def format_shape_speed_unit(result: Dynamics) -> str:
    """Return the unit of shape speed, which names the metric, as in "BAM/min"."""
    return f"{_METRIC_UNITS[result.metric]}/{result.time_unit}"


def format_region_name(region: str) -> str:
    """Format the value of a region setting, as "SOM region 2" for "som_region:2"."""
    if numbered := parse_numbered_region(region):
        kind, number = numbered
        return f"{NUMBERED_REGION_KINDS[kind]} {number}"
    return region


def build_dynamics_labels(result: Dynamics) -> ValueLabels:
    """Return the phrase and unit of each measure of dynamics."""
    speed_unit, rate_unit = f"{result.length_unit}/{result.time_unit}", f"per {result.time_unit}"
    labels = {
        "rms_shape_speed": ("RMS shape speed", format_shape_speed_unit(result)),
        "corrected_shape_speed": ("noise-corrected shape speed", format_shape_speed_unit(result)),
        "migration_speed": ("migration speed", speed_unit),
        "map_persistence": ("persistence on the map", ""),
        "migration_persistence": ("migration persistence", ""),
        "directionality": ("directionality", ""),
        "tailed_share": ("time with a tail", "%"),
        "switch_rate": ("phase switch rate", rate_unit),
    }
    is_tailed = result.event_region == TAILED
    scope = "among tailed shapes" if is_tailed else f"in {format_region_name(result.event_region)}"
    for event in TAIL_EVENTS:
        phrase = f"tail {event} speed" if is_tailed else f"{event} speed {scope}"
        labels[f"{event}_speed"] = phrase, speed_unit
    for sector in SECTORS:
        labels[f"{sector}_speed"] = f"{sector}ward map speed {scope}", rate_unit
    for phase in PHASES:
        labels[f"{phase}_share"] = f"time in the {phase} phase", "%"
    ends = [format_region_name(region) for region in result.passage_regions]
    for direction, origin, destination in zip(PASSAGE_DIRECTIONS, ends, ends[::-1], strict=False):
        phrase = f"passage time from {origin} to {destination}"
        labels[f"{direction}_duration"] = phrase, result.time_unit
    return labels
