"""Random edits, settings and segmentations lose no user work and leave no stale result."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from scipy import ndimage

import shapespace as ss
from shapespace.edits.replay import REPLACEMENT_REASONS
from shapespace.study.stages import STAGES
from tests.study.cases import RIGHT_HALF, make_label_movie, run_study, write_movie

FRAME_COUNT = 8
CELL_X = np.array([45, 120, 195])
MOVIE = make_label_movie(frames=FRAME_COUNT)
cells, frames = st.integers(0, 2), st.integers(0, FRAME_COUNT - 1)


def make_segmentation(variant):
    """Return the original labels, larger renumbered ones, or ones that lack a cell late on."""
    if variant == "dilated":
        return np.array([0, 3, 1, 2], np.uint16)[ndimage.grey_dilation(MOVIE, (1, 2, 2))]
    movie = MOVIE.copy()
    if variant == "incomplete":
        movie[5:][movie[5:] == 2] = 0
    return movie


def list_positions(table):
    """Return the (cell, frame) of each row, from its position alone."""
    cell = np.abs((table["x"] - table["frame"]).to_numpy()[:, None] - CELL_X).argmin(axis=1)
    return list(zip(cell.tolist(), table["frame"].tolist(), strict=True))


class StudyMachine(RuleBasedStateMachine):
    """``active`` mirrors the history as (kind, (cell, frame), value, track) tuples."""

    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.study = run_study(self.directory, MOVIE, min_frames=1)
        self.map_id, self.active, self.undone = self.study.map_id, [], []

    def teardown(self):
        try:
            self.update_and_check()
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)

    def get_current_objects(self):
        objects = self.study.corrections.objects("a")
        objects = objects[~objects["reason"].isin(REPLACEMENT_REASONS.values())]
        return dict(zip(list_positions(objects), objects.itertuples(), strict=True))

    def apply_edit(self, kind, position, value, edit):
        if target := self.get_current_objects().get(position):
            with suppress(ss.InputError):
                edit(target)
                self.active.append((kind, position, value, target.track))
                self.undone.clear()

    @rule(cell=cells, frame=frames, state=st.sampled_from(["polarised", "depolarised", None]))
    def label(self, cell, frame, state):
        def edit(target):
            self.study.label_states({target.shape_id: state})

        self.apply_edit("label", (cell, frame), state, edit)

    @rule(cell=cells, frame=frames, action=st.sampled_from(["exclude", "restore"]))
    def exclude_or_restore(self, cell, frame, action):
        method = getattr(self.study.corrections, action)
        self.apply_edit("exclusion", (cell, frame), action, lambda target: method(target.shape_id))

    @rule(cell=cells, frame=frames)
    def redraw(self, cell, frame):
        def edit(target):
            vertices = self.study.corrections.get_detections("a").polygons[target.Index]
            self.study.corrections.redraw(target.shape_id, vertices[::2] + 0.5)

        self.apply_edit("exclusion", (cell, frame), "redraw", edit)

    @rule(cell=cells, frame=frames)
    def split(self, cell, frame):
        split = self.study.corrections.split
        self.apply_edit("split", (cell, frame), None, lambda target: split(target.shape_id))

    @rule()
    def draw_region(self):
        self.apply_edit("region", (0, 0), None, lambda _: self.study.draw_region("r", RIGHT_HALF))

    @precondition(lambda self: self.active)
    @rule()
    def undo(self):
        self.study.corrections.undo()
        self.undone.append(self.active.pop())

    @precondition(lambda self: self.undone)
    @rule()
    def redo(self):
        self.study.corrections.redo()
        self.active.append(self.undone.pop())

    @rule(variant=st.sampled_from(["original", "dilated", "incomplete"]))
    def resegment(self, variant):
        write_movie(self.directory / "a.tif", make_segmentation(variant))
        self.update_and_check()

    @rule(
        changes=st.fixed_dictionaries(
            {},
            optional={
                "clusters": st.integers(2, 4),
                "frames": st.sampled_from([None, (0, 6)]),
                "persistence_steps": st.integers(2, 4),
                "placement": st.sampled_from(["nystrom", "knn"]),
                "max_area": st.sampled_from([None, 5000]),
            },
        )
    )
    def change_settings(self, changes):
        self.update_and_check(**changes)

    def update_and_check(self, **changes):
        study = self.study.update(**changes)
        assert (study.map_id, study.is_stale) == (self.map_id, False)
        self.check_results_equal_recomputation()
        self.check_user_work()

    def check_results_equal_recomputation(self):
        copy = shutil.copytree(self.study.directory, self.directory / "copy")
        for stage in STAGES:
            if stage.name not in ("objects", "map", "partition"):
                shutil.rmtree(copy / "parts" / self.study.manifest.artifacts[stage.name].name)
        expected = ss.Study.open(copy).update()
        for get_table in (
            lambda study: study.shapes,
            lambda study: study.excluded,
            lambda study: study.regions.summary,
            lambda study: study.dynamics.tracks,
            lambda study: study.turns.rare_labels,
            lambda study: study.orphaned_edits,
        ):
            pd.testing.assert_frame_equal(get_table(self.study), get_table(expected))
        shutil.rmtree(copy)

    def check_user_work(self):
        objects = self.get_current_objects()
        orphans = {
            (row.number, row.movie, row.track, frame)
            for row in self.study.orphaned_edits.itertuples()
            for frame in row.frames
        }
        labels, exclusions = {}, {}
        for number, (kind, position, value, track) in enumerate(self.active, start=1):
            is_orphaned = (number, "a", track, position[1]) in orphans
            if kind == "label":
                labels[position] = value, is_orphaned
            elif kind == "exclusion":
                assert position in objects or is_orphaned
                if not is_orphaned:
                    exclusions[position] = value
        actual_labels = self.study.corrections.get_labels("a")
        assert all(
            is_orphaned
            for position, (state, is_orphaned) in labels.items()
            if state and position not in objects
        )
        for position, current in objects.items():
            assert actual_labels.get(str(current.shape_id)) == labels.get(position, [None])[0]
            assert bool(current.reason) == (exclusions.get(position) == "exclude")
        assert ("in_r" in self.study.shapes) == any(kind == "region" for kind, *_ in self.active)


def test_random_work_is_never_lost_and_results_are_never_stale():
    run_state_machine_as_test(
        StudyMachine, settings=settings(max_examples=6, stateful_step_count=20)
    )
