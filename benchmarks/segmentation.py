"""Accuracy and speed of segmentation. Run with ``python -m benchmarks.segmentation``."""

from pathlib import Path
from time import perf_counter, process_time

import cv2
import numpy as np
from skimage.filters import gaussian, threshold_otsu
from skimage.measure import label

from benchmarks.timing import describe_machine
from shapespace.segmentation.loading import load_segmenter
from shapespace.segmentation.segmenter import MeanShiftSegmenter, segment_frames, segment_image
from shapespace.segmentation.temporal import resolve_frames
from tests.segmentation.scores import (
    compute_length_errors,
    correlate_shape_speeds,
    count_clumps,
    measure_completeness,
    read_mdamb231_frames,
    read_mef_images,
    score_segmentation,
    simulate_frames,
)

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def segment_with_otsu(image):
    blurred = gaussian(image, 2)
    return label(blurred > threshold_otsu(blurred))


def print_accuracy(name, pairs, *, is_movie=False, lengths=False):
    images, references = zip(*pairs, strict=True)
    methods = {
        "default": segment_image,
        "edge_level=0.5": MeanShiftSegmenter(edge_level=0.5),
        "blur and Otsu": segment_with_otsu,
    }
    if is_movie:
        methods["phase-contrast"] = load_segmenter("phase-contrast")
    for method, segmenter in methods.items():
        frames = list(segment_frames(images.__getitem__, range(len(images)), segmenter))
        if is_movie:
            frames = [frame.labels for frame in resolve_frames(frames)]
        label_pairs = list(zip(frames, references, strict=True))
        jaccard, is_false = score_segmentation(label_pairs)
        line = (
            f"{name:10} {method:15} Jaccard {jaccard.mean():.3f} on {len(jaccard)} cells, "
            f"{is_false.sum()} of {len(is_false)} objects false"
        )
        if lengths:
            errors = np.abs(np.concatenate([compute_length_errors(*pair) for pair in label_pairs]))
            line += f", length off by {errors.mean():.1%} ({(errors <= 0.05).mean():.0%} within 5%)"
        if is_movie:
            per_step, step_count, per_track = correlate_shape_speeds(frames, references)
            line += (
                f", shape speed r {per_step:.2f} in {step_count} steps, {per_track:.2f} by track"
            )
        print(line)
        if segmenter is segment_image:
            single, several = count_clumps(label_pairs)
            print(
                f"{name:10} flagged as clumps: {several[1]} of {several.sum()} merged objects, "
                f"{single[1]} of {single.sum()} single cells"
            )


def print_completeness(name, pairs):
    for edge_level in None, 0.5:
        rows = np.concatenate(
            [
                measure_completeness(image, segment_image(image, edge_level=edge_level), reference)
                for image, reference in pairs
            ]
        )
        coverage, bright_ring, background = rows.mean(axis=0)
        print(
            f"{name}, {edge_level=}: {len(rows)} cells, {coverage:.2%} covered, "
            f"{bright_ring:.2%} of the ring bright, {background:.2%} background added"
        )


def print_speed(name, function, images):
    def time_image(image):
        start = perf_counter(), process_time()
        function(image)
        return perf_counter() - start[0], process_time() - start[1]

    wall, cpu = np.array([min(time_image(image) for _ in range(3)) for image in images]).T
    print(f"{name:32} {wall.mean():.3f} s, at most {wall.max():.3f} s ({cpu.mean():.3f} s of CPU)")


if __name__ == "__main__":
    print(describe_machine())
    mef, phase = list(read_mef_images(DATA)), list(read_mdamb231_frames(DATA))
    # The defaults were tuned on the first two images of each cell line, and on frames 0 to 19.
    print_completeness("mef, tuning", [mef[index] for index in (0, 1, 4, 5)])
    print_completeness("mef, held out", [mef[index] for index in (2, 3, 6, 7)])
    print_accuracy("mdamb231", phase[20:], is_movie=True)
    print_accuracy("simulated", simulate_frames(seed=12, every=4), lengths=True)

    print("\nOne frame of 1280×1024")
    raw = [image for image, _ in mef]
    print_speed("mef", segment_image, raw)
    print_speed("mdamb231, tiled", segment_image, [np.tile(phase[0][0], (2, 3))[:1024, :1280]])
    grey = [cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for image in raw]
    colour = [cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) for image in grey]
    print_speed(
        "mef, pyrMeanShiftFiltering(5, 3)", lambda im: cv2.pyrMeanShiftFiltering(im, 5, 3), colour
    )
