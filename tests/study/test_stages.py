"""The stage table determines cache keys, and the schemas cover all that is stored."""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest

import shapespace as ss
from shapespace.core.stored_models import StoredModel
from shapespace.io.export.outlines import build_vertex_table
from shapespace.settings import ReadOptions, Settings
from shapespace.study import stages
from shapespace.study.runner import Stage, StageInputs
from shapespace.study.storage import schemas
from shapespace.study.storage.files import RecordSchema
from tests.study.cases import RIGHT_HALF, make_label_movie, run_study, write_experiment

FORMAT_PAGE = (Path(__file__).parents[2] / "docs/study-format.md").read_text(encoding="utf-8")
RECORD_TYPES = [
    record_type
    for schema in vars(schemas).values()
    if isinstance(schema, RecordSchema)
    for record_type in schema.record_types
]


@pytest.fixture
def study(tmp_path):
    return ss.Study.run(write_experiment(tmp_path), tmp_path / "study")


def list_recomputed_stages(study, **settings):
    previous = study.manifest.artifacts
    actual = study.update(**settings).manifest.artifacts
    return {name for name, artifact in actual.items() if artifact != previous[name]}


def test_stages_follow_their_inputs_and_read_every_setting():
    for index, stage in enumerate(stages.STAGES):
        assert all(
            item in stages.STAGES[:index] for item in stage.inputs if isinstance(item, Stage)
        )
    read_names = {name for stage in stages.STAGES for name in stage.setting_names}
    assert read_names | ReadOptions.model_fields.keys() == Settings.model_fields.keys()


def test_a_stage_receives_only_what_it_declares(study):
    inputs = StageInputs(stages.COMPARISON, study.runner)
    assert inputs.settings.group == "condition"
    assert "shape_speed" not in stages.build_shapes_table(inputs, inputs.stages)
    with pytest.raises(AttributeError):
        inputs.settings.clusters  # noqa: B018
    with pytest.raises(LookupError, match="does not declare"):
        inputs.load(stages.DYNAMICS)


def test_a_setting_recomputes_exactly_the_stages_that_depend_on_it(study):
    assert list_recomputed_stages(study) == set()
    assert list_recomputed_stages(study, turn_depth=0.6) == {"turns", "design"}
    assert list_recomputed_stages(study, unit="movie") == {
        "comparison",
        "dynamics",
        "turns",
        "design",
    }
    study.label_states({0: "polarised"})
    assert list_recomputed_stages(study) == {"labels", "turns", "design"}


def test_turn_comparisons_follow_the_clusters(tmp_path):
    outlines = ss.simulate_experiment(replicates=2, movies=1, cells=5, frames=40).outlines
    build_vertex_table(outlines).to_parquet(tmp_path / "cells.parquet")
    study = ss.Study.run(tmp_path / "cells.parquet", tmp_path / "study", cluster_sample=200)
    assert study.update(group="cluster", unit="track").turns.comparisons["group"].nunique() > 1
    assert set(study.update(clusters=2).turns.comparisons["group"]) <= {"1", "2"}


def test_shape_speed_uses_the_metric_of_the_map(tmp_path):
    study = run_study(tmp_path, make_label_movie(frames=8), metric="elastic")
    first, second = study.shapes.query("track == 1").index[:2]
    expected = ss.pairwise_distances(
        study.outlines[[first]], study.outlines[[second]], metric="elastic"
    )
    assert study.dynamics.steps["shape_speed"].iloc[0] == pytest.approx(expected.item(), rel=1e-3)


def test_versions_belong_to_results_and_a_new_algorithm_invalidates_them(study, monkeypatch):
    original = study.versions["numpy"]
    monkeypatch.setattr(
        "shapespace.study.storage.store.get_software_versions", lambda: {"numpy": "99"}
    )
    assert study.update().versions["numpy"] == original
    monkeypatch.setitem(vars(stages.FIDELITY), "algorithm_version", 99)
    monkeypatch.setitem(vars(stages.MAP), "algorithm_version", 99)
    assert study.info()["outdated_stages"] == ["map", "fidelity"]
    assert list_recomputed_stages(study) == {"fidelity"}
    assert study.versions["numpy"] == f"{original}, 99"
    assert study.update(refit=True).info()["outdated_stages"] == []


def test_a_study_stored_before_a_setting_existed_stays_valid(study):
    path = study.directory / "study.json"
    stored = json.loads(path.read_bytes())
    for name in "staircase", "deaths", "n_landmarks", "som_rows", "turn_depth":
        del stored["settings"][name]
    path.write_text(json.dumps(stored))
    assert list_recomputed_stages(ss.Study.open(study.directory)) == set()


def test_a_setting_that_names_a_deleted_region_names_itself(study):
    study.draw_region("right half", RIGHT_HALF)
    study.update(event_region="right half").remove_region("right half")
    with pytest.raises(ss.InputError, match=r"right half.*--event-region default"):
        study.update()


def test_every_stored_field_has_a_fixed_and_documented_name():
    for kind, dataclass, fields in RECORD_TYPES:
        assert sorted(fields.values()) == sorted(f.name for f in dataclasses.fields(dataclass))
        row = next(line for line in FORMAT_PAGE.splitlines() if line.startswith(f"| `{kind}` |"))
        assert all(f"`{key}`" in row for key in fields), kind
    for model in StoredModel.__subclasses__():
        for field in model.model_fields.values():
            assert f"`{field.alias}`" in FORMAT_PAGE
    assert all(f"`{stage.name}`" in FORMAT_PAGE for stage in stages.STAGES)


def test_settings_are_keywords_in_the_signatures():
    assert inspect.signature(ss.Study.run).parameters["min_frames"].default == 5
    assert inspect.signature(ss.Study.update).parameters.keys() > Settings.model_fields.keys()
    assert "metric" not in inspect.signature(ss.Study.add).parameters
