"""Small studies on disk."""

import numpy as np
import tifffile

import shapespace as ss
from shapespace.edits.replay import REPLACEMENT_REASONS
from tests.geometry.cases import make_blob_polygon, rasterize_polygon

RIGHT_HALF = [(0, -1), (1, -1), (1, 1), (0, 1)]  # of the map
IMAGE_SHAPE = (90, 260)


def make_label_movie(seed=0, frames=6, cells=3, radius=14.0):
    """Return cells in a row that drift to the right and change shape in every frame."""
    movie = np.zeros((frames, *IMAGE_SHAPE), np.uint16)
    for frame, cell in np.ndindex(frames, cells):
        centre = (45 + 75 * cell + frame, 45)
        mean_outline = make_blob_polygon(1000 * seed + cell, radius=radius, centre=centre)
        perturbation = make_blob_polygon(
            1000 * seed + 10 * frame + cell + 100, radius=radius, centre=centre
        )
        movie[frame][rasterize_polygon(0.8 * mean_outline + 0.2 * perturbation, IMAGE_SHAPE)] = (
            cell + 1
        )
    return movie


def write_movie(path, movie=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    movie = make_label_movie(**options) if movie is None else movie
    tifffile.imwrite(path, movie, imagej=True, metadata={"axes": "TYX"})
    return path


def write_experiment(directory, conditions=("control", "drug"), replicates=2):
    """Write a movie per condition and replicate, and return their sample sheet."""
    lines = ["file,condition,replicate,pixel_size,frame_interval,dose"]
    for seed, (group, replicate) in enumerate(np.ndindex(len(conditions), replicates)):
        write_movie(directory / f"group{group}" / f"day{replicate}.tif", seed=seed)
        file_name = f"group{group}/day{replicate}.tif"
        lines.append(f"{file_name},{conditions[group]},{replicate + 1},0.5,5,{10 * group}")
    (directory / "sheet.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return directory / "sheet.csv"


def run_study(directory, movie=None, **settings):
    """Analyse ``movie`` as directory/a.tif into directory/study."""
    return ss.Study.run(write_movie(directory / "a.tif", movie), directory / "study", **settings)


def find_object(study, x, frame, y=45):
    """Return the current object of movie "a" that is nearest to a point."""
    objects = study.corrections.objects("a")
    is_replaced = objects["reason"].isin(REPLACEMENT_REASONS.values())
    objects = objects[(objects["frame"] == frame) & ~is_replaced]
    return objects.loc[np.hypot(objects["x"] - x, objects["y"] - y).idxmin()]
