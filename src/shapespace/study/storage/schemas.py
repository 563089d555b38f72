"""The stored names of every result record, as ``stored_name="attribute"``.

Renaming a class or a field changes only the class or the attribute here, never a stored name. A
change to the stored names of a derived result needs a new ``algorithm_version`` of its stage; those
of `PREVIEWS` and `PARTITION` are primary data, and need a migration.
"""

from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.dynamics.forecast import Forecast
from shapespace.analysis.groups.conditions import ConditionComparison, Confounder
from shapespace.analysis.groups.contrasts import UnitConflict
from shapespace.analysis.regions.clusters import ClusterRegions, ExemplarHierarchy
from shapespace.analysis.regions.fidelity import Fidelity
from shapespace.analysis.regions.geometric import DrawnRegion, GridRegions
from shapespace.analysis.regions.partition import AssignedRegions, FittedRegions
from shapespace.analysis.regions.som import SomRegions
from shapespace.analysis.turns.model import StateModel
from shapespace.analysis.turns.result import Montage, TurnAnalysis
from shapespace.embedding.axes import AxisDescriptions
from shapespace.ingest.previews import Preview, Previews
from shapespace.stats.regression import QuadraticRidge, SkillScore
from shapespace.study.storage.files import RecordSchema, define_record

PREVIEWS = RecordSchema(
    Previews,
    [
        define_record("Previews", Previews, frames="frames"),
        define_record("Preview", Preview, movie="movie", frame="frame", shape="shape", jpeg="jpeg"),
    ],
    "previews",
)
AXES = RecordSchema(
    AxisDescriptions,
    [
        define_record(
            "AxisDescriptions",
            AxisDescriptions,
            correlations="correlations",
            captions="captions",
            strips="strips",
            strip_nodes="strip_nodes",
        )
    ],
)
PARTITION = RecordSchema(
    FittedRegions,
    [
        define_record("FittedRegions", FittedRegions, grid="grid", som="som", clusters="clusters"),
        define_record(
            "GridRegions", GridRegions, column_edges="column_edges", row_edges="row_edges"
        ),
        define_record("SomRegions", SomRegions, weights="weights"),
        define_record(
            "ClusterRegions",
            ClusterRegions,
            nodes="nodes",
            places="coordinates",
            shape_ids="shape_ids",
            hierarchy="hierarchy",
            count="n_clusters",
            metric="metric",
            reflection="reflection",
            converged="converged",
            n_clustered="n_clustered",
        ),
        define_record("Hierarchy", ExemplarHierarchy, linkage="linkage"),
    ],
)
REGIONS = RecordSchema(
    AssignedRegions,
    [
        *PARTITION.record_types,
        define_record(
            "AssignedRegions",
            AssignedRegions,
            fitted="fitted",
            drawn_regions="drawn_regions",
            columns="columns",
            summary="summary",
            averages="averages",
        ),
        define_record(
            "DrawnRegion",
            DrawnRegion,
            name="name",
            vertices="vertices",
            x_coordinate="x_coordinate",
            y_coordinate="y_coordinate",
        ),
    ],
)
FIDELITY = RecordSchema(
    Fidelity,
    [
        define_record(
            "Fidelity",
            Fidelity,
            features="features",
            pairs="pairs",
            fits="fits",
            classes="classes",
            matches="matches",
            match_nodes="match_nodes",
            n_searched="n_searched",
        )
    ],
)
COMPARISON = RecordSchema(
    ConditionComparison,
    [
        define_record(
            "ConditionComparison",
            ConditionComparison,
            settings="settings",
            groups="groups",
            has_control="has_control",
            length_unit="length_unit",
            overall="overall",
            comparisons="comparisons",
            unit_conflicts="unit_conflicts",
            counts="counts",
            averages="averages",
            region_profiles="region_profiles",
            variance="variance",
            confounders="confounders",
            touching_count="touching_count",
            overall_without_touching="overall_without_touching",
            comparisons_without_touching="comparisons_without_touching",
        ),
        define_record(
            "UnitConflict",
            UnitConflict,
            value="value",
            column="column",
            groups_by_unit="groups_by_unit",
        ),
        define_record(
            "Confounder", Confounder, column="column", groups="groups", control="control"
        ),
    ],
)
DYNAMICS = RecordSchema(
    Dynamics,
    [
        define_record(
            "Dynamics",
            Dynamics,
            columns="columns",
            skip_reason="skip_reason",
            error_message="error_message",
            lag="lag",
            length_unit="length_unit",
            time_unit="time_unit",
            metric="metric",
            persistence_steps="persistence_steps",
            event_region="event_region",
            passage_regions="passage_regions",
            comparison_settings="comparison_settings",
            steps="steps",
            tracks="tracks",
            events="events",
            sectors="sectors",
            passages="passages",
            grid="grid",
            roses="roses",
            noise_floors="noise_floors",
            flow="flow",
            next_shape="next_shape",
            examples="examples",
            migration="migration",
            markers="markers",
            comparisons="comparisons",
            untracked_control="untracked_control",
            window_length="window_length",
            noise_warning="noise_warning",
        ),
        define_record(
            "GridRegions", GridRegions, column_edges="column_edges", row_edges="row_edges"
        ),
        define_record("Forecast", Forecast, inputs="inputs", model="model", score="score"),
        define_record(
            "QuadraticRidge",
            QuadraticRidge,
            input_means="input_means",
            input_scales="input_scales",
            weights="weights",
        ),
        define_record(
            "SkillScore",
            SkillScore,
            skill="skill",
            low="low",
            high="high",
            group_count="group_count",
            example_count="example_count",
        ),
    ],
)
TURNS = RecordSchema(
    TurnAnalysis,
    [
        define_record(
            "TurnAnalysis",
            TurnAnalysis,
            skip_reason="skip_reason",
            verdict="verdict",
            model="model",
            states="states",
            events="events",
            segments="segments",
            real_turns="real_turns",
            tracks="tracks",
            scores="scores",
            angles="angles",
            delays="delays",
            modes="modes",
            examples="examples",
            mode_examples="mode_examples",
            comparisons="comparisons",
            rare_labels="rare_labels",
            event="event",
            turn_tolerance="turn_tolerance",
            long_track_count="long_track_count",
            min_track_count="min_track_count",
            scored_track_count="scored_track_count",
            label_counts="label_counts",
            unmatched_label_count="unmatched_label_count",
            frame_intervals="frame_intervals",
            is_frame_interval_assumed="is_frame_interval_assumed",
            has_common_lag="has_common_lag",
            window_length="window_length",
            control="control",
            untracked_control="untracked_control",
        ),
        define_record(
            "StateModel",
            StateModel,
            names="names",
            observations="observations",
            means="means",
            covariances="covariances",
            start="start",
            transitions="transitions",
            frame_interval="frame_interval",
            labelled="labelled",
            trained_on="trained_on",
            map_id="map_id",
        ),
        define_record(
            "Montage",
            Montage,
            length_unit="length_unit",
            side_length="side_length",
            path="path",
            stills="stills",
            outlines="outlines",
            images="images",
        ),
    ],
)
DESIGN = RecordSchema(
    DesignAnalysis,
    [
        *COMPARISON.record_types,
        define_record(
            "DesignAnalysis",
            DesignAnalysis,
            by="by",
            crossed_columns="crossed_columns",
            treatments="treatments",
            strata="strata",
            skipped_strata="skipped_strata",
            unassigned_count="unassigned_count",
            overall="overall",
            comparisons="comparisons",
            track_comparisons="track_comparisons",
            interactions="interactions",
            trend="trend",
            dose_unit="dose_unit",
            trends="trends",
            trend_points="trend_points",
            trend_curves="trend_curves",
            path="path",
            path_averages="path_averages",
        ),
    ],
)
