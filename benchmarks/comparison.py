"""Our distances and their peers on the same data and folds: python -m benchmarks.comparison

Add ``--fdasrsf`` to score fdasrsf on the hard triplets, which takes a few minutes.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import shapespace as ss
from benchmarks import peers
from benchmarks.data import ROI_SET
from shapespace.distance.alignment import align_shapes

DATA = ROI_SET.parents[1]
_compute_distances = partial(ss.pairwise_distances, reflection=True)
METHODS = {
    "BAM": _compute_distances,
    "Elastic": partial(_compute_distances, metric="elastic"),
    "Elliptic Fourier": peers.compare_elliptic_fourier,
    "VAMPIRE": peers.compare_vampire,
    "Region features": peers.compare_region_features,
}
WITH_SIZE = {
    f"{name}, with size": partial(METHODS[name], keep_size=True)
    for name in ("BAM", "Elastic", "Region features")
}
_TRIPLETS = 50
_SHUFFLES = 10


def read_silhouettes(data=DATA):
    """Return the outlines, and their classes numbered alphabetically. Odd ones are held out."""
    outlines = ss.read_outlines(data / "silhouettes" / "ShapesJSON.zip")
    names = outlines.table["label"].str.extract(r"^(.+)-\d+$")[0]
    return outlines[names.notna()], pd.factorize(names.dropna(), sort=True)[0]


def score_retrieval(distances, classes, queries):
    """Return the nearest-neighbour accuracy, and the recall of each query's class in its top 40."""
    distances = distances - np.eye(len(distances))  # a shape comes before its duplicates
    hits = classes[np.argsort(distances[queries], axis=1)[:, :40]] == classes[queries, None]
    return hits[:, 1].mean(), hits.sum() / np.bincount(classes)[classes[queries]].sum()


def select_hard_triplets(outlines, classes):
    """Return held-out queries, a random classmate of each, and its likeliest wrong match.

    The wrong match is chosen by the Fourier magnitudes, which are not among the methods.
    """
    rng = np.random.default_rng(0)
    queries = rng.choice(np.flatnonzero(classes % 2), _TRIPLETS, replace=False)
    same = classes[queries, None] == classes
    positives = [
        rng.choice(np.setdiff1d(np.flatnonzero(row), query))
        for query, row in zip(queries, same, strict=True)
    ]
    magnitudes = np.abs(np.fft.fft(outlines.nodes))
    negatives = np.where(same, np.inf, cdist(magnitudes[queries], magnitudes)).argmin(axis=1)
    return queries, np.array(positives), negatives


def score_silhouettes(with_fdasrsf):
    outlines, classes = read_silhouettes()
    queries, positives, negatives = select_hard_triplets(outlines, classes)
    for name, method in METHODS.items():
        distances = method(outlines)
        for subset, rows in ("all", classes >= 0), ("held out", classes % 2 == 1):
            nearest, top = score_retrieval(distances, classes, rows)
            yield name, f"nearest, {subset}", nearest
            yield name, f"top 40, {subset}", top
        yield (
            name,
            "triplets",
            np.mean(distances[queries, positives] < distances[queries, negatives]),
        )
    if with_fdasrsf:

        def compute_distances_to(rows):
            # fdasrsf has no reflection, so it is given the reflection that fits better by BAM.
            aligned_nodes = align_shapes(outlines[rows], outlines[queries], reflection=True).nodes
            return np.array(
                list(
                    map(
                        peers.compute_fdasrsf_distance,
                        outlines.nodes[queries],
                        aligned_nodes,
                        strict=False,
                    )
                )
            )

        yield (
            "fdasrsf",
            "triplets",
            np.mean(compute_distances_to(positives) < compute_distances_to(negatives)),
        )


def score_classes(task, outlines, labels, groups):
    """Yield the macro F1 of the 10 nearest cells in the other folds, over shuffles of 5 folds."""
    splitters = (StratifiedGroupKFold(shuffle=True, random_state=seed) for seed in range(_SHUFFLES))
    shuffles = [list(splitter.split(labels, labels, groups)) for splitter in splitters]
    classifier = KNeighborsClassifier(10, metric="precomputed")
    for name, method in (METHODS | WITH_SIZE).items():
        distances = method(outlines)
        predictions = (
            cross_val_predict(classifier, distances, labels, cv=folds) for folds in shuffles
        )
        scores = [f1_score(labels, prediction, average="macro") for prediction in predictions]
        yield name, task, np.mean(scores)
        yield name, f"{task} SD", np.std(scores)


def score_next_frames():
    """Yield how often a cell's nearest shape in the next frame is itself, in every 20th frame."""
    movie = ss.read_outlines(ROI_SET)
    outlines = movie[movie.table["frame"] % 20 < 2]
    frames, tracks, areas = outlines.table[["frame", "track", "area"]].to_numpy(float).T
    following = frames[:, None] + 1 == frames
    same = following & (tracks[:, None] == tracks)
    # An outline that was copied from frame to frame would be found by anything.
    queries = np.flatnonzero((same & ~np.isclose(areas[:, None], areas)).any(axis=1))
    print(f"Next frame: {len(queries)} queries, {following[queries].sum(1).mean():.0f} cells each")
    for name, method in (METHODS | WITH_SIZE).items():
        nearest_rows = np.where(following, method(outlines), np.inf)[queries].argmin(axis=1)
        yield name, "next frame", same[queries, nearest_rows].mean()


def iter_scores(with_fdasrsf):
    cells = ss.read_outlines(DATA / "osteosarcoma" / "cells.txt")
    treatments = np.loadtxt(DATA / "osteosarcoma" / "treatments.txt", str)
    yield from score_classes("osteosarcoma", cells, treatments, np.arange(len(cells)))
    cells = ss.read_outlines(DATA / "mef" / "masks.zip", stills=True)
    images = cells.table["movie"].to_numpy(str)
    yield from score_classes("mef", cells, np.char.partition(images, "/")[:, 0], images)
    yield from score_next_frames()
    yield from score_silhouettes(with_fdasrsf)


if __name__ == "__main__":
    scores = pd.DataFrame(iter_scores("--fdasrsf" in sys.argv), columns=["method", "task", "score"])
    table = scores.pivot_table("score", "method", "task", sort=False) * 100
    print(table.round(1).to_string(na_rep=""))
